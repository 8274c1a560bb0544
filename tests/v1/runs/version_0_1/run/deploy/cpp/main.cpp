// Prints the answers for images as JSON, or tests this device.
//
//     example [--bundle DIR] [--turns N] [--threshold SCORE] [--fp16 0|1] IMAGE...
//     example [--bundle DIR] --self-test
//
// It reads binary PPM; and JPEG, PNG and BMP if CMake found stb_image.h. EXIF is not read: use --turns.
#include <cstdlib>

#include "edgepipe.h"

#ifdef HAVE_STB_IMAGE
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
#endif

namespace {

bool read_image(const char* path, std::vector<unsigned char>& rgb, int& width, int& height) {
#ifdef HAVE_STB_IMAGE
    unsigned char* pixels = stbi_load(path, &width, &height, nullptr, 3);
    if (pixels) rgb.assign(pixels, pixels + size_t(width) * height * 3);
    stbi_image_free(pixels);
    return pixels != nullptr;
#else
    FILE* file = std::fopen(path, "rb");
    if (!file) return false;
    int peak = 0;
    bool ok = std::fscanf(file, "P6 %5d %5d %5d", &width, &height, &peak) == 3 && peak == 255 && width > 0 && height > 0;
    if ((ok = ok && double(width) * height <= 1e8 && std::fgetc(file) != EOF)) {
        rgb.resize(size_t(width) * height * 3);
        ok = std::fread(rgb.data(), 1, rgb.size(), file) == rgb.size();
    }
    std::fclose(file);
    return ok;
#endif
}

void print_text(const char* text) {
    std::putchar('"');
    for (; *text; ++text) {
        const unsigned char c = *text;
        c < 0x20 || c == '"' || c == '\\' ? std::printf("\\u%04x", c) : std::putchar(c);
    }
    std::putchar('"');
}

template <class Items, class Print>
void print_list(const char* key, const Items& items, Print print) {
    print_text(key);
    std::printf(": [");
    for (size_t n = 0; n < items.size(); ++n) {
        std::printf("%s", n ? ", " : "");
        print(items[n]);
    }
    std::printf("]");
}

void print_answers(const std::vector<edgepipe::Answer>& answers) {
    using edgepipe::Answer;
    print_list("labels", answers, [](const Answer& a) { print_text(a.name); });
    std::printf(", ");
    print_list("scores", answers, [](const Answer& a) { std::printf("%.6g", a.score); });
    if (edgepipe::kTask != edgepipe::Task::Detection) return;
    std::printf(", ");
    print_list("boxes", answers, [](const Answer& a) { std::printf("[%.3f, %.3f, %.3f, %.3f]", a.x1, a.y1, a.x2, a.y2); });
}

void print_outputs(const std::vector<edgepipe::Tensor>& outputs) {
    std::printf("\"outputs\": {");
    for (size_t n = 0; n < outputs.size(); ++n) {
        std::printf("%s", n ? ", " : "");
        print_list(edgepipe::kOutputs[n].name, outputs[n], [](float value) { std::printf("%.7g", value); });
    }
    std::printf("}");
}

int fail(const char* what, edgepipe::Error error) {
    std::fprintf(stderr, "error: %s: %s\n", what, error);
    return 2;
}

int self_test(const char* bundle) {
    const std::string reference = edgepipe::read(bundle, edgepipe::kSelfTest);
    bool passed = true;
    for (const bool fp16 : {false, true}) {
        edgepipe::Model model;
        edgepipe::Options options;
        edgepipe::SelfTest result;
        options.fp16 = fp16;
        if (edgepipe::Error error = model.load(bundle, options)) return fail(bundle, error);
        if (edgepipe::Error error = model.self_test(reference.data(), reference.size(), result)) return fail(bundle, error);
        std::printf("fp16 %s: error %.2e (limit %.0e), %.2f ms: %s\n", fp16 ? "on " : "off", result.error, result.limit,
                    result.milliseconds, result.passed ? "ok" : "FAILED");
        passed = passed && result.passed;
    }
    return passed ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
    const char* bundle = BUNDLE_DIR;
    edgepipe::Options options;
    double threshold = edgepipe::kScoreThreshold;
    int turns = 0;
    bool testing = false;
    std::vector<const char*> files;
    for (int n = 1; n < argc; ++n) {
        const std::string word = argv[n];
        if (word == "--self-test") testing = true;
        else if (word == "--bundle" && n + 1 < argc) bundle = argv[++n];
        else if (word == "--turns" && n + 1 < argc) turns = std::atoi(argv[++n]);
        else if (word == "--threshold" && n + 1 < argc) threshold = std::atof(argv[++n]);
        else if (word == "--fp16" && n + 1 < argc) options.fp16 = std::atoi(argv[++n]) != 0;
        else files.push_back(argv[n]);
    }
    if (testing) return self_test(bundle);
    if (files.empty()) return fail("usage", "example [--bundle DIR] [--turns N] IMAGE..., or --self-test");

    edgepipe::Model model;
    if (edgepipe::Error error = model.load(bundle, options)) return fail(bundle, error);
    int status = 0, printed = 0;
    std::printf("[");
    for (const char* file : files) {
        std::vector<unsigned char> rgb;
        std::vector<edgepipe::Tensor> outputs;
        std::vector<edgepipe::Answer> answers;
        int width = 0, height = 0;
        edgepipe::Error error = read_image(file, rgb, width, height) ? nullptr : "not an image that this build can read";
        const edgepipe::Image image(rgb.data(), width, height, edgepipe::Pixels::Rgb, 0, turns);
        const bool raw = edgepipe::kTask == edgepipe::Task::Raw;
        if (error || (error = raw ? model.run(image, outputs) : model.run(image, answers, threshold))) {
            status = fail(file, error);
            continue;
        }
        std::printf("%s{\"file\": ", printed++ ? ",\n" : "");
        print_text(file);
        std::printf(", ");
        raw ? print_outputs(outputs) : print_answers(answers);
        std::printf("}");
    }
    std::printf("]\n");
    return status;
}
