// Runs this bundle's model on a pixel buffer. Needs C++11 and ncnn; uses no exceptions and no RTTI.
//
//     edgepipe::Model model;
//     std::vector<edgepipe::Answer> answers;
//     edgepipe::Image image(pixels, width, height, edgepipe::Pixels::Rgba, row_bytes, quarter_turns);
//     if (edgepipe::Error error = model.load("path/to/bundle")) puts(error);
//     else if (edgepipe::Error error = model.run(image, answers)) puts(error);
//
// With EDGEPIPE_NO_NCNN defined, only preprocess() and decode() are compiled.
#ifndef EDGEPIPE_H
#define EDGEPIPE_H

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#ifndef EDGEPIPE_NO_NCNN
#include <datareader.h>
#include <net.h>
#endif

namespace edgepipe {

using Error = const char*;           // null when all went well
using Tensor = std::vector<float>;  // dense, with the last axis running quickest

enum class Task { Detection, Classification, Binary, Raw };
enum class Resize { Letterbox, Crop, Stretch, None };
enum class Color { Rgb, Bgr, Gray };
enum class Pixels { Rgb, Bgr, Rgba, Bgra };

struct Blob {
    const char *name, *blob;
    int rank, dims[4];
    size_t size() const {
        size_t total = 1;
        for (int axis = 0; axis < rank; ++axis) total *= dims[axis];
        return total;
    }
};

struct File {
    const char* name;
    size_t bytes;
    uint32_t crc32;
};

// The model's constants, generated from its manifest.
constexpr Task kTask = Task::Detection;
constexpr const char* kClasses[] = {"blue", "green", "red"};
constexpr Blob kInputs[] = {{"in0", "in0", 3, {3, 32, 48}}};
constexpr Blob kOutputs[] = {{"out0", "out0", 3, {7, 4, 6}}};
constexpr File kParam = {"detector.param", 630u, 0x5c289f1cu};
constexpr File kBin = {"detector.bin", 7376u, 0x35d20fc7u};
constexpr File kSelfTest = {"self_test.f32", 19104u, 0xc97ce2edu};
constexpr bool kFp16 = false;
constexpr bool kWinograd = true;
constexpr double kSelfTestLimits[] = {0.001, 0.03};
constexpr int kHeight = 32, kWidth = 48;
constexpr Resize kResize = Resize::Letterbox;
constexpr Color kColor = Color::Rgb;
constexpr double kCrop = 1.0;
constexpr int kPad = 114;
constexpr float kMean[3] = {0.0f, 0.0f, 0.0f}, kScale[3] = {0.00392156862745098f, 0.00392156862745098f, 0.00392156862745098f};
constexpr float kStrides[] = {8.0f};
constexpr double kScoreThreshold = 0.2, kNmsIou = 0.6;
constexpr size_t kMaxCandidates = 3000;
constexpr size_t kMaxAnswers = 10;
constexpr double kBinaryThreshold = 0.5;

constexpr size_t kInputCount = sizeof kInputs / sizeof *kInputs, kOutputCount = sizeof kOutputs / sizeof *kOutputs;

struct Image {
    // `stride` is the bytes from one row to the next (0: no padding). `turns` is the number of clockwise
    // quarter turns that make the buffer upright: Android's rotationDegrees / 90.
    Image(const unsigned char* data, int width, int height, Pixels format = Pixels::Rgb, int stride = 0, int turns = 0)
        : data(data), width(width), height(height), format(format), stride(stride), turns((turns % 4 + 4) % 4) {}
    int pixel_bytes() const { return format == Pixels::Rgb || format == Pixels::Bgr ? 3 : 4; }
    int upright_width() const { return turns % 2 ? height : width; }
    int upright_height() const { return turns % 2 ? width : height; }

    const unsigned char* data;
    int width, height;
    Pixels format;
    int stride, turns;
};

struct Answer {
    int label;
    const char* name;
    float score;
    float x1, y1, x2, y2;  // in the buffer's own pixels; all 0 for a classifier
};

namespace detail {

// The size that the upright image is resized to, and where its top left corner then lies in the input.
struct Placement {
    int width = kWidth, height = kHeight, left, top;
    explicit Placement(const Image& image) {
        const double across = double(kWidth) / image.upright_width(), down = double(kHeight) / image.upright_height();
        const double scale = kResize == Resize::Letterbox ? std::min(across, down) : std::max(across, down) / kCrop;
        if (kResize != Resize::Stretch) {
            width = std::max(1, int(image.upright_width() * scale + 0.5));
            height = std::max(1, int(image.upright_height() * scale + 0.5));
        }
        left = int(std::floor((kWidth - width) / 2.0));
        top = int(std::floor((kHeight - height) / 2.0));
    }
};

struct Tap {
    std::ptrdiff_t offset;
    float weight;
};

// The source pixels that make up one resized pixel along an axis: OpenCV's INTER_AREA, or its INTER_LINEAR.
inline std::vector<Tap> taps(int at, int from, int to, bool area, std::ptrdiff_t step) {
    const double scale = double(from) / to;
    std::vector<Tap> found;
    if (area) {
        const double begin = at * scale, end = std::min(begin + scale, double(from));
        for (int n = int(begin); n < end; ++n)
            found.push_back({n * step, float((std::min(end, n + 1.0) - std::max(begin, double(n))) / scale)});
    } else {
        const double centre = std::min(std::max((at + 0.5) * scale - 0.5, 0.0), from - 1.0);
        const int n = int(centre);
        found = {{n * step, float(n + 1 - centre)}, {std::min(n + 1, from - 1) * step, float(centre - n)}};
    }
    return found;
}

inline float overlap(const Answer& a, const Answer& b) {
    const float shared = std::max(0.f, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
                         std::max(0.f, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

inline void keep_best(std::vector<Answer>& answers, size_t most) {
    std::stable_sort(answers.begin(), answers.end(), [](const Answer& a, const Answer& b) { return a.score > b.score; });
    answers.resize(std::min(answers.size(), most));
}

// Boxes in the upright image, with their logits as scores.
inline std::vector<Answer> candidates(const std::vector<Tensor>& maps, const Image& image, double threshold) {
    const Placement place(image);
    threshold = std::min(std::max(threshold, 1e-30), 1 - 1e-9);
    const double least = std::log(threshold / (1 - threshold));
    const auto undo = [](double value, int corner, int scaled, int side) {
        return float(std::min(std::max((value - corner) * side / scaled, 0.0), double(side)));
    };
    std::vector<Answer> found;
    for (size_t level = 0; level < kOutputCount; ++level) {
        const int columns = kOutputs[level].dims[2], cells = kOutputs[level].dims[1] * columns;
        const float *map = maps[level].data(), stride = kStrides[level];
        for (int label = 0; label < kOutputs[level].dims[0] - 4; ++label) {
            for (int cell = 0; cell < cells; ++cell) {
                const float logit = map[(4 + label) * cells + cell];
                if (logit < least) continue;
                const double x = cell % columns + 0.5, y = cell / columns + 0.5;
                const Answer box = {
                    label, kClasses[label], logit,
                    undo((x - map[cell]) * stride, place.left, place.width, image.upright_width()),
                    undo((y - map[cells + cell]) * stride, place.top, place.height, image.upright_height()),
                    undo((x + map[2 * cells + cell]) * stride, place.left, place.width, image.upright_width()),
                    undo((y + map[3 * cells + cell]) * stride, place.top, place.height, image.upright_height())};
                if (box.x2 > box.x1 && box.y2 > box.y1) found.push_back(box);
            }
        }
    }
    keep_best(found, kMaxCandidates);
    return found;
}

inline std::vector<Answer> boxes(const std::vector<Tensor>& maps, const Image& image, double threshold) {
    std::vector<Answer> kept;
    for (const Answer& box : candidates(maps, image, threshold)) {
        const auto hides = [&](const Answer& better) { return better.label == box.label && overlap(better, box) > kNmsIou; };
        if (kept.size() + 1 <= kMaxAnswers && std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(box);
    }
    for (Answer& box : kept) {
        box.score = 1 / (1 + std::exp(-box.score));
        float width = float(image.upright_width()), height = float(image.upright_height());
        for (int turn = 0; turn < image.turns; ++turn) {  // back to the buffer, anticlockwise
            box = {box.label, box.name, box.score, box.y1, width - box.x2, box.y2, width - box.x1};
            std::swap(width, height);
        }
    }
    return kept;
}

inline std::vector<Answer> classes(Tensor logits) {
    // A binary logit is moved so that its threshold lies at a score of 0.5.
    if (kTask == Task::Binary) logits.insert(logits.begin(), float(std::log(kBinaryThreshold / (1 - kBinaryThreshold))));
    const float highest = *std::max_element(logits.begin(), logits.end());
    float total = 0;
    for (float& value : logits) total += value = std::exp(value - highest);
    std::vector<Answer> found;
    for (size_t label = 0; label < logits.size(); ++label)
        found.push_back({int(label), kClasses[label], logits[label] / total, 0, 0, 0, 0});
    keep_best(found, kMaxAnswers);
    return found;
}

// By its bits, since -ffast-math turns std::isfinite into true.
inline bool finite(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7f800000u) != 0x7f800000u;
}

}  // namespace detail

// The network's input for an image: turned upright, resized, padded or cropped, and normalised.
inline Error preprocess(const Image& image, Tensor& input) {
    if (kResize == Resize::None) return "this model's input is not one image; call forward() with tensors";
    const std::ptrdiff_t pixel = image.pixel_bytes(), row = image.stride ? image.stride : image.width * pixel;
    if (!image.data || image.width < 1 || image.height < 1 || row < image.width * pixel)
        return "the image has no pixels, or a stride shorter than its rows";
    // Turning is only a matter of where to start in the buffer, and how to step through it.
    const std::ptrdiff_t bottom = (image.height - 1) * row, right = (image.width - 1) * pixel;
    const std::ptrdiff_t starts[] = {0, bottom, bottom + right, right}, steps[] = {pixel, -row, -pixel, row, pixel};
    const unsigned char* origin = image.data + starts[image.turns];
    const std::ptrdiff_t across = steps[image.turns], down = steps[(image.turns + 3) % 4];

    const detail::Placement place(image);
    const bool area = place.width <= image.upright_width() && place.height <= image.upright_height();
    std::vector<std::vector<detail::Tap>> columns(kWidth);
    for (int x = std::max(place.left, 0); x < std::min(place.left + place.width, kWidth); ++x)
        columns[x] = detail::taps(x - place.left, image.upright_width(), place.width, area, across);
    // OpenCV rounds a half up when it halves an image or enlarges it, and otherwise to even.
    const bool half_up = !area || (2 * place.width == image.upright_width() && 2 * place.height == image.upright_height());
    const bool red_first = image.format == Pixels::Rgb || image.format == Pixels::Rgba;
    input.resize(kInputs[0].size());
    for (int y = 0; y < kHeight; ++y) {
        std::vector<detail::Tap> rows;
        if (y >= place.top && y < place.top + place.height)
            rows = detail::taps(y - place.top, image.upright_height(), place.height, area, down);
        for (int x = 0; x < kWidth; ++x) {
            float sum[3] = {0, 0, 0};
            for (const detail::Tap& v : rows)
                for (const detail::Tap& h : columns[x])
                    for (int c = 0; c < 3; ++c) sum[c] += v.weight * h.weight * origin[v.offset + h.offset + c];
            for (float& value : sum)
                value = rows.empty() || columns[x].empty() ? kPad : half_up ? std::floor(value + 0.5f) : std::nearbyint(value);
            if (red_first == (kColor == Color::Bgr)) std::swap(sum[0], sum[2]);
            if (kColor == Color::Gray) sum[0] = std::floor(0.299f * sum[0] + 0.587f * sum[1] + 0.114f * sum[2] + 0.5f);
            for (int c = 0; c < (kColor == Color::Gray ? 1 : 3); ++c)
                input[(size_t(c) * kHeight + y) * kWidth + x] = (sum[c] - kMean[c]) * kScale[c];
        }
    }
    return nullptr;
}

// The answers in the network's outputs, best first. Only the image's size and turns are read.
inline Error decode(const std::vector<Tensor>& outputs, const Image& image, std::vector<Answer>& answers,
                    double score_threshold = kScoreThreshold) {
    answers.clear();
    if (kTask == Task::Raw) return "this model has no decoding; ask run() for tensors";
    for (size_t n = 0; n < kOutputCount; ++n) {
        if (outputs.size() != kOutputCount || outputs[n].size() != kOutputs[n].size()) return "the outputs have the wrong size";
        if (!std::all_of(outputs[n].begin(), outputs[n].end(), detail::finite))
            return "the model's outputs are not finite; run the self-test on this device";
    }
    answers = kTask == Task::Detection ? detail::boxes(outputs, image, score_threshold) : detail::classes(outputs[0]);
    return nullptr;
}

// ncnn loads a cut or foreign file without complaint, so each is checked first.
inline bool matches(const File& file, const void* data, size_t size) {
    if (!data || size != file.bytes) return false;
    uint32_t table[256], crc = 0xffffffffu;
    for (uint32_t byte = 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320u : 0);
    }
    for (size_t n = 0; n < size; ++n) crc = table[(crc ^ static_cast<const unsigned char*>(data)[n]) & 0xff] ^ crc >> 8;
    return ~crc == file.crc32;
}

// One of the bundle's files; empty if it is missing.
inline std::string read(const std::string& folder, const File& file) {
    std::string data;
    if (FILE* opened = std::fopen((folder + "/" + file.name).c_str(), "rb")) {
        data.resize(file.bytes + 1);
        data.resize(std::fread(&data[0], 1, data.size(), opened));
        std::fclose(opened);
    }
    return data;
}

#ifndef EDGEPIPE_NO_NCNN

struct Options {
    int threads = 0;  // 0: ncnn's own choice
    bool fp16 = kFp16;
};

struct SelfTest {
    double error, limit, milliseconds;
    bool passed;
};

class Model {
public:
    Error load(const std::string& folder, const Options& options = Options()) {
        const std::string param = read(folder, kParam), weights = read(folder, kBin);
        return load(param.data(), param.size(), weights.data(), weights.size(), options);
    }

    // From the .param and .bin in memory. Both are copied, so the caller may free them.
    Error load(const void* param, size_t param_size, const void* weights, size_t weights_size, const Options& options = Options()) {
        loaded_ = false;
        net_.clear();
        if (!matches(kParam, param, param_size)) return "the .param file is missing, cut or from another model";
        if (!matches(kBin, weights, weights_size)) return "the .bin file is missing, cut or from another model";
        net_.opt.use_fp16_packed = net_.opt.use_fp16_storage = net_.opt.use_fp16_arithmetic = fp16_ = options.fp16;
        net_.opt.use_bf16_storage = false;
        net_.opt.use_winograd_convolution = kWinograd;
        if (options.threads > 0) net_.opt.num_threads = options.threads;
        const std::string text(static_cast<const char*>(param), param_size);
        weights_.resize(weights_size / sizeof(float) + 1);  // ncnn points into it, and wants it aligned
        std::memcpy(weights_.data(), weights, weights_size);
        const unsigned char* cursor = reinterpret_cast<const unsigned char*>(weights_.data());
        if (net_.load_param_mem(text.c_str()) || net_.load_model(ncnn::DataReaderFromMemory(cursor)))
            return "ncnn could not load the model; is it older than the bundle's, or built without some layer?";
        loaded_ = true;
        return nullptr;
    }

    Error run(const Image& image, std::vector<Answer>& answers, double score_threshold = kScoreThreshold) const {
        std::vector<Tensor> outputs;
        answers.clear();
        if (Error error = run(image, outputs)) return error;
        return decode(outputs, image, answers, score_threshold);
    }

    // The raw outputs for an image, as kOutputs describes them.
    Error run(const Image& image, std::vector<Tensor>& outputs) const {
        std::vector<Tensor> inputs(1);
        if (Error error = preprocess(image, inputs[0])) return error;
        return forward(inputs, outputs);
    }

    Error forward(const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) const {
        if (!loaded_) return "no model is loaded";
        ncnn::Extractor extractor = net_.create_extractor();
        for (size_t n = 0; n < kInputCount; ++n) {
            if (inputs.size() != kInputCount || inputs[n].size() != kInputs[n].size()) return "the inputs have the wrong size";
            // A Mat pads each channel (cstep), so dense data goes in and comes out through reshape().
            const ncnn::Mat dense = ncnn::Mat(int(inputs[n].size()), const_cast<float*>(inputs[n].data())).clone();
            const int* d = kInputs[n].dims;
            const ncnn::Mat input = kInputs[n].rank == 1   ? dense
                                    : kInputs[n].rank == 2 ? dense.reshape(d[1], d[0])
                                    : kInputs[n].rank == 3 ? dense.reshape(d[2], d[1], d[0])
                                                           : dense.reshape(d[3], d[2], d[1], d[0]);
            if (extractor.input(kInputs[n].blob, input)) return "ncnn did not take an input";
        }
        outputs.resize(kOutputCount);
        for (size_t n = 0; n < kOutputCount; ++n) {
            ncnn::Mat output;
            if (extractor.extract(kOutputs[n].blob, output)) return "ncnn could not compute an output";
            const ncnn::Mat dense = output.reshape(int(kOutputs[n].size()));
            if (dense.empty()) return "an output has the wrong size";
            outputs[n].assign(static_cast<const float*>(dense), static_cast<const float*>(dense) + dense.w);
        }
        return nullptr;
    }

    // Runs the reference input in `data`, which is the bundle's self_test.f32, with the options that were loaded.
    Error self_test(const void* data, size_t size, SelfTest& result) const {
        if (!matches(kSelfTest, data, size)) return "self_test.f32 is missing, cut or from another model";
        const char* cursor = static_cast<const char*>(data);
        const auto take = [&](const Blob& blob) {
            Tensor tensor(blob.size());
            std::memcpy(tensor.data(), cursor, tensor.size() * sizeof(float));
            cursor += tensor.size() * sizeof(float);
            return tensor;
        };
        std::vector<Tensor> inputs, outputs;
        for (const Blob& blob : kInputs) inputs.push_back(take(blob));
        result = {0, kSelfTestLimits[fp16_], 1e30, true};
        for (int round = 0; round < 3; ++round) {
            const auto start = std::chrono::steady_clock::now();
            if (Error error = forward(inputs, outputs)) return error;
            const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
            result.milliseconds = std::min(result.milliseconds, took.count());
        }
        for (size_t n = 0; n < kOutputCount; ++n) {
            const Tensor wanted = take(kOutputs[n]);
            double difference = 0, length = 1e-24;
            for (size_t at = 0; at < wanted.size(); ++at) {
                difference += detail::finite(outputs[n][at]) ? std::pow(double(outputs[n][at]) - wanted[at], 2) : 1e100;
                length += std::pow(double(wanted[at]), 2);
            }
            result.error = std::max(result.error, std::sqrt(difference / length));
        }
        result.passed = result.error <= result.limit;
        return nullptr;
    }

private:
    Tensor weights_;  // before the net, so that it outlives it
    ncnn::Net net_;
    bool loaded_ = false, fp16_ = false;
};

#endif  // EDGEPIPE_NO_NCNN

}  // namespace edgepipe

#endif  // EDGEPIPE_H
