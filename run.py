"""The command line in a checkout: python run.py --cfg demo.yml --mode train"""

from pipeline import main

if __name__ == "__main__":
    main()
