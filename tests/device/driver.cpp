// Runs the header on raw pixel buffers. Each line of standard input is: file width height format stride turns.
// A mask goes to <file>.mask. Without ncnn, each view's input goes to <file>.input, and its outputs come from <file>.outputs.
#include <fstream>
#include <iostream>
#include <iterator>

#include "edgepipe.h"

static std::string slurp(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
}

int main(int, char** argv) {
    using namespace edgepipe;
    Error error = nullptr;
#ifndef EDGEPIPE_NO_NCNN
    Model model;
    error = model.load(argv[1]);
#endif
    std::string path;
    for (int width, height, format, stride, turns; !error && std::cin >> path >> width >> height >> format >> stride >> turns;) {
        const std::string text = slurp(path);
        const std::vector<unsigned char> pixels(text.begin(), text.end());  // no slack, so that overruns are seen
        const Image image(pixels.data(), width, height, Pixels(format), stride, turns);
        std::vector<Answer> answers;
        Mask mask;
#ifdef EDGEPIPE_NO_NCNN
        std::ofstream inputs(path + ".input", std::ios::binary);
        std::ifstream file(path + ".outputs", std::ios::binary);
        std::vector<Tensor> last;
        const auto network = [&](const Image& view, std::vector<Tensor>& outputs) -> Error {
            Tensor input;
            if (Error failure = preprocess(view, input)) return failure;
            inputs.write(reinterpret_cast<char*>(input.data()), input.size() * 4);
            outputs.clear();
            for (const Blob& blob : kOutputs) {
                outputs.emplace_back(blob.size());
                file.read(reinterpret_cast<char*>(outputs.back().data()), blob.size() * 4);
            }
            last = outputs;
            return nullptr;
        };
        error = answer(network, image, answers);
        if (!error && Kind::has_mask) error = decode(last, image, mask);
#else
        error = model.run(image, answers);
        if (!error && Kind::has_mask) error = model.run(image, mask);
#endif
        if (!mask.empty()) std::ofstream(path + ".mask", std::ios::binary).write(reinterpret_cast<char*>(mask.data()), mask.size());
        for (const Answer& a : answers) {
            for (const char* c = a.name; *c; ++c) std::printf("%02x", static_cast<unsigned char>(*c));
            std::printf(" %.7f %f %f %f %f", a.score, a.x1, a.y1, a.x2, a.y2);
            for (const Point& p : a.points) std::printf(" %f %f %f", p.x, p.y, p.score);
            for (const Point& p : a.corners) std::printf(" %f %f 0", p.x, p.y);
            if (!a.runs.empty()) std::printf(" |");
            for (const uint32_t run : a.runs) std::printf(" %u", unsigned(run));
            std::printf(";");
        }
        std::printf("\n");
    }
    if (error) std::fprintf(stderr, "%s: %s\n", argv[0], error);
    return error ? 2 : 0;
}
