"""The command line in a checkout: python run.py train --cfg demo.yml"""

from pipeline import main

if __name__ == "__main__":
    main()
