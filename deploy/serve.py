"""Watch a camera with an edgepipe bundle. Needs infer.py beside it, and: pip install -r service/requirements.txt

    python serve.py 0                           shows camera 0 on a page, where lines and zones are drawn
    python serve.py rtsp://camera/main --line door=0,200,640,200 --mqtt mqtt://broker/shop
    python serve.py                             only answers for images: POST /api/answer

A bundle's serve.py is joined from edgepipe's pipeline/runtime/service/.
"""

import sys

from pipeline.runtime.service.cli import main

__all__ = ["main"]

if __name__ == "__main__":
    sys.exit(main())
