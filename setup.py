from setuptools import find_namespace_packages, setup

# Only `pipeline` is installed, with its alias `edgepipe`.
# The script folders go beneath it, since users have a dataset/ or model/ of their own.
FOLDERS = ["dataset", "model", "eval", "deploy", "configs"]
PATTERNS = [pattern for folder in ["pipeline", *FOLDERS] for pattern in (folder, f"{folder}.*")]
FOUND = find_namespace_packages(include=PATTERNS)

setup(
    packages=[name if name.startswith("pipeline") else f"pipeline.{name}" for name in FOUND],
    py_modules=["edgepipe"],
    package_dir={"pipeline": "pipeline", **{f"pipeline.{folder}": folder for folder in FOLDERS}},
    package_data={"": ["*.yml", "*.html", "*.h", "*.cpp", "*.java", "*.safetensors", "CMakeLists.txt", "py.typed"]},
    # Each lowest version is one that the tests were run on.
    install_requires=[
        "easydict>=1.15",
        "filelock>=4.7",
        "hotcoco>=1.3",
        "jinja2>=3.1.6",
        "matplotlib>=3.11.2",
        "ncnn>=1.0.20261020",
        "numpy>=2.4.6",
        "onnx>=1.24",
        "onnxruntime>=1.32",
        "onnxscript>=0.7.2",
        "opencv-python-headless>=5.1",
        "pillow>=13.0",
        "pnnx>=20261020",
        "pyyaml>=6.0.5",
        "rich>=15.0",
        "safetensors>=0.8",
        "scikit-learn>=1.9.1",
        "tensorboardX>=2.6.5",
        "timm>=1.0.32",
        "torch>=2.14.1",
        "torchvision>=0.29.1",
    ],
    extras_require={
        "clip": ["open_clip_torch>=4.3"],
        "tfrecord": ["tfrecord>=1.14.6"],
        "wandb": ["wandb>=0.32"],
        "test": [
            "hypothesis",
            "mypy",
            "psutil",
            "pycocotools",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=77",
            "types-PyYAML",
        ],
    },
)
