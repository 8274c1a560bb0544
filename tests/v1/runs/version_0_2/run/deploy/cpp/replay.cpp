// The part of the self-test that needs no ncnn: the test vectors, through preprocessing and decoding.
//
//     c++ -std=c++11 cpp/replay.cpp -o replay && ./replay BUNDLE
#include "edgepipe_vectors.h"

int main(int argc, char** argv) {
    const std::string vectors = edgepipe::read(argc > 1 ? argv[1] : ".", edgepipe::kVectors);
    if (edgepipe::Error error = edgepipe::replay(vectors.data(), vectors.size())) {
        std::printf("test vectors: %s: FAILED\n", error);
        return 1;
    }
    std::puts("test vectors: preprocessing and decoding give the proven results");
}
