#!/usr/bin/env bash
# Builds ncnn for x86 and aarch64 into the folder given, unless they are there already.
# No binary package has ncnn's headers, so the source comes from its source package on PyPI.
set -euo pipefail
python=$1 cache=$2
version=$("$python" -c 'from importlib.metadata import version; print(version("ncnn"))')
cache=$cache/ncnn-$version

if [ ! -d "$cache/source" ]; then
    mkdir -p "$cache/download"
    # pip ends in an error, since ncnn's setup.py stamps today's date as the version, but the source is unpacked by then.
    TMPDIR=$cache/download "$python" -m pip download --no-deps --no-binary ncnn --no-clean -d "$cache/download" \
        "ncnn==$version" >"$cache/download.log" 2>&1 || true
    mv "$cache"/download/pip-download-*/ncnn* "$cache/source" || { cat "$cache/download.log"; exit 1; }
    rm -rf "$cache/download"
fi

build() {
    local target=$1
    shift
    [ -d "$cache/$target/lib/cmake/ncnn" ] && return
    cmake -S "$cache/source" -B "$cache/build-$target" -DCMAKE_INSTALL_PREFIX="$cache/$target" \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O1 -DNDEBUG" -DNCNN_OPENMP=OFF \
        -DNCNN_BUILD_TOOLS=OFF -DNCNN_BUILD_EXAMPLES=OFF -DNCNN_BUILD_BENCHMARK=OFF "$@"
    cmake --build "$cache/build-$target" --parallel "${JOBS:-$(nproc)}" --target install
}

build x86 -DNCNN_RUNTIME_CPU=OFF -DNCNN_AVX=OFF
build aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DNCNN_BF16=OFF -DNCNN_ARM84BF16=OFF -DNCNN_ARM84I8MM=OFF -DNCNN_ARM86SVE=OFF
