// Prints the answers for images as JSON, or tests this device.
//
//     example [--bundle DIR] [--turns N] [--threshold SCORE] [--fp16 0|1] [--masks DIR] IMAGE...
//     example [--bundle DIR] --self-test
//
// It reads binary PPM; and JPEG, PNG and BMP if CMake found stb_image.h. EXIF is not read: use --turns.
// With --masks, a segmenter's class numbers or an inspector's heat go to DIR/0.pgm, DIR/1.pgm and so on, unless such a file exists.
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

void print_json_string(const char* text) {
    std::putchar('"');
    for (; *text; ++text) {
        const unsigned char c = *text;
        c < 0x20 || c == '"' || c == '\\' ? std::printf("\\u%04x", c) : std::putchar(c);
    }
    std::putchar('"');
}

template <class Items, class Print>
void print_list(const char* key, const Items& items, Print print) {
    print_json_string(key);
    std::printf(": [");
    for (size_t n = 0; n < items.size(); ++n) {
        std::printf("%s", n ? ", " : "");
        print(items[n]);
    }
    std::printf("]");
}

void print_mask(const edgepipe::Answer& answer, const edgepipe::Image& image) {
    std::printf("{\"size\": [%d, %d], ", image.height, image.width);
    print_list("counts", answer.runs, [](uint32_t run) { std::printf("%u", unsigned(run)); });
    std::printf("}");
}

void print_answers(const std::vector<edgepipe::Answer>& answers, const edgepipe::Image& image) {
    using edgepipe::Answer;
    print_list("labels", answers, [](const Answer& a) { print_json_string(a.name); });
    std::printf(", ");
    print_list("scores", answers, [](const Answer& a) { std::printf("%.6g", a.score); });
    if (edgepipe::kTask == edgepipe::Task::Anomaly) {
        std::printf(", \"anomaly\": %.6g, ", answers[0].anomaly);
        if (edgepipe::kOutputCount > 1) std::printf("\"unusable\": \"%s\", ", edgepipe::name_of(answers[0].unusable));
        print_list("regions", answers[0].regions, [](const std::array<float, 4>& r) { std::printf("[%.3f, %.3f, %.3f, %.3f]", r[0], r[1], r[2], r[3]); });
    }
    if (!edgepipe::kHasBoxes) return;
    std::printf(", ");
    print_list("boxes", answers, [](const Answer& a) { std::printf("[%.3f, %.3f, %.3f, %.3f]", a.x1, a.y1, a.x2, a.y2); });
    if (edgepipe::kTask == edgepipe::Task::RotatedBoxes) {
        std::printf(", ");
        print_list("corners", answers, [](const Answer& a) {
            for (const edgepipe::Point& p : a.corners) std::printf("%s[%.3f, %.3f]", &p == a.corners.data() ? "[" : ", ", p.x, p.y);
            std::printf("]");
        });
    }
    if (edgepipe::kTask == edgepipe::Task::Instances) {
        std::printf(", ");
        print_list("masks", answers, [&](const Answer& a) { print_mask(a, image); });
        std::printf(", ");
        print_list("areas", answers, [](const Answer& a) { std::printf("%zu", a.area); });
    }
    if (!edgepipe::kPointCount) return;
    std::printf(", ");
    print_list("keypoints", answers, [](const Answer& a) {
        for (const edgepipe::Point& p : a.points)
            std::printf("%s[%.3f, %.3f, %.6g]", &p == a.points.data() ? "[" : ", ", p.x, p.y, p.score);
        std::printf("]");
    });
}

edgepipe::Error write_mask(const edgepipe::Model& model, const edgepipe::Image& image, double threshold, const std::string& path) {
    edgepipe::Mask mask;
    if (edgepipe::Error error = model.run(image, mask, threshold)) return error;
    FILE* file = std::fopen(path.c_str(), "wbx");
    if (!file) return "its mask's file exists, or can't be made";
    std::fprintf(file, "P5 %d %d 255\n", image.width, image.height);
    const bool is_complete = std::fwrite(mask.data(), 1, mask.size(), file) == mask.size();
    return std::fclose(file) == 0 && is_complete ? nullptr : "its mask could not be written";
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
    edgepipe::Model model;
    if (edgepipe::Error error = model.load(bundle)) return fail(bundle, error);
    const std::string vectors = edgepipe::read(bundle, edgepipe::kVectors);
    if (edgepipe::Error error = model.replay(vectors.data(), vectors.size())) {
        std::printf("test vectors: %s: FAILED\n", error);
        return 1;
    }
    std::puts("test vectors: every step gives the proven result");
    return passed ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
    const char *bundle = BUNDLE_DIR, *masks = nullptr;
    edgepipe::Options options;
    double threshold = edgepipe::kScoreThreshold;
    int turns = 0;
    bool is_self_test = false;
    std::vector<const char*> files;
    for (int n = 1; n < argc; ++n) {
        const std::string word = argv[n];
        if (word == "--self-test") is_self_test = true;
        else if (word == "--bundle" && n + 1 < argc) bundle = argv[++n];
        else if (word == "--masks" && n + 1 < argc) masks = argv[++n];
        else if (word == "--turns" && n + 1 < argc) turns = std::atoi(argv[++n]);
        else if (word == "--threshold" && n + 1 < argc) threshold = std::atof(argv[++n]);
        else if (word == "--fp16" && n + 1 < argc) options.fp16 = std::atoi(argv[++n]) != 0;
        else files.push_back(argv[n]);
    }
    if (is_self_test) return self_test(bundle);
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
        const std::string mask = masks ? masks + ("/" + std::to_string(printed) + ".pgm") : "";
        if (!error && masks) error = write_mask(model, image, threshold, mask);
        if (error || (error = raw ? model.run(image, outputs) : model.run(image, answers, threshold))) {
            status = fail(file, error);
            continue;
        }
        std::printf("%s{\"file\": ", printed++ ? ",\n" : "");
        print_json_string(file);
        std::printf(", ");
        raw ? print_outputs(outputs) : print_answers(answers, image);
        if (masks) std::printf(", \"mask\": "), print_json_string(mask.c_str());
        std::printf("}");
    }
    std::printf("]\n");
    return status;
}
