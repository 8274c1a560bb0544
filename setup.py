import sys

from setuptools import find_namespace_packages, setup

# Only `pipeline` is installed, with its alias `edgepipe`.
# The script folders go beneath it, since users have a dataset/ or model/ of their own.
FOLDERS = ["dataset", "model", "eval", "deploy", "configs"]
PATTERNS = [pattern for folder in ["pipeline", *FOLDERS] for pattern in (folder, f"{folder}.*")]
SHIPPED = [
    "*.pyi",
    "*.yml",
    "*.html",
    "*.css",
    "*.mjs",
    "*.h",
    "*.cpp",
    "*.java",
    "*.safetensors",
    "*.service",
    "requirements.txt",
    "CMakeLists.txt",
    "py.typed",
]
DOCS = ["furo", "myst-parser", "sphinx"]
FOUND = find_namespace_packages(include=PATTERNS)
PACKAGES = ["edgepipe", *(name if name.startswith("pipeline") else f"pipeline.{name}" for name in FOUND)]
PACKAGE_DIR = {"pipeline": "pipeline", **{f"pipeline.{folder}": folder for folder in FOLDERS}}
# For that layout, `pip install -e` would use an import hook, which type checkers and editors can't follow. For a plain
# one it puts the checkout on the path, where the package finds the script folders beside it.
if "editable_wheel" in sys.argv:
    PACKAGES, PACKAGE_DIR = ["edgepipe", "pipeline"], {"": "."}

setup(
    packages=PACKAGES,
    package_dir=PACKAGE_DIR,
    package_data={"": SHIPPED},
    # `make test-oldest` installs exactly these lowest versions.
    install_requires=[
        "av>=15.1.0",
        "easydict>=1.13",
        "filelock>=3.13.1",
        "flask>=3.0.0",
        "hotcoco>=1.3.0",
        "jinja2>=3.1.4",
        "lazy-loader>=0.4",
        "matplotlib>=3.8.4",
        "ncnn>=1.0.20261020",  # earlier ones bring opencv-python with them
        "numpy>=1.26.0",
        "onnx>=1.17.0",
        "onnxruntime>=1.20.1",
        "onnxscript>=0.2.2",
        "opencv-python-headless>=4.10.0.84",
        "paho-mqtt>=2.0.0",
        "pillow>=10.4.0",
        "pnnx>=20261020",
        "pyyaml>=6.0.1",
        "rich>=13.7.1",
        "safetensors>=0.4.5",
        "scikit-learn>=1.4.2",
        "scipy>=1.11.4",
        "tensorboardX>=2.6.2.2",
        "timm>=1.0.15",
        "torch>=2.6.0",
        "torchvision>=0.21.0",
        "typing-extensions>=4.12.2",
        "waitress>=3.0.2",
    ],
    extras_require={
        "clip": ["open_clip_torch>=2.32.0"],
        "docs": DOCS,
        "hub": ["transformers>=5.27.0"],
        "litert": ["litert-torch>=0.10.0", "ai-edge-litert>=2.3.0", "ai-edge-quantizer>=0.10.0"],
        "openvino": ["openvino>=2026.5.1", "nncf>=3.4.0"],
        "tfrecord": ["tfrecord>=1.14.6"],
        "tracking": ["trackeval>=1.3.0"],
        "wandb": ["wandb>=0.19.11"],
        "test": [
            *DOCS,  # a test builds the site
            "hypothesis",
            "import-linter",
            "ipykernel",
            "mypy",
            "nbclient",
            "pandas",
            "playwright",
            "psutil",
            "pycocotools",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=77",
            "shapely",
            "supervision",
            "types-PyYAML",
        ],
    },
)
