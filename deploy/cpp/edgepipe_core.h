// The model's constants, images, preprocessing and files. Include edgepipe.h, not this file.
#ifndef EDGEPIPE_CORE_H
#define EDGEPIPE_CORE_H

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

namespace edgepipe {

using Error = const char*;           // null when all went well
using Tensor = std::vector<float>;  // dense, with the last axis running quickest

enum class Task { Detection, Classification, Binary, Raw, Keypoints, Segmentation, Tags, RotatedBoxes, Instances, Anomaly };
enum class Unusable { No, Dark, Bright, Blurred };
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
// @constants@

constexpr size_t kInputCount = sizeof kInputs / sizeof *kInputs, kOutputCount = sizeof kOutputs / sizeof *kOutputs;

struct Image {
    // `stride` is the bytes from one row to the next (0: no padding). `turns` is the number of clockwise
    // quarter turns that make the buffer upright: Android's rotationDegrees / 90.
    Image(const unsigned char* data, int width, int height, Pixels format = Pixels::Rgb, int stride = 0, int turns = 0)
        : data(data), width(width), height(height), format(format), stride(stride), turns((turns % 4 + 4) % 4) {}
    int pixel_bytes() const { return format == Pixels::Rgb || format == Pixels::Bgr ? 3 : 4; }
    int upright_width() const { return turns % 2 ? height : width; }
    int upright_height() const { return turns % 2 ? width : height; }
    std::ptrdiff_t row_bytes() const { return stride ? stride : std::ptrdiff_t(width) * pixel_bytes(); }

    const unsigned char* data;
    int width, height;
    Pixels format;
    int stride, turns;
};

struct Point {
    float x, y, score;
};

struct Answer {
    Answer(int label = 0, const char* name = "", float score = 0, float x1 = 0, float y1 = 0, float x2 = 0, float y2 = 0,
           std::vector<Point> points = {})
        : label(label), name(name), score(score), x1(x1), y1(y1), x2(x2), y2(y2), points(std::move(points)) {}

    int label;
    const char* name;
    float score;
    float x1, y1, x2, y2;  // in the buffer's own pixels; all 0 for a classifier or a segmenter
    std::vector<Point> points;  // likewise; one for each of kPoints, for a model with keypoints
    std::vector<Point> corners;  // likewise; the four of a rotated box
    // An instance's mask, as COCO's run lengths: outside and inside in turn, down each column of the buffer.
    std::vector<uint32_t> runs;
    size_t area = 0;  // its pixels
    float anomaly = 0;  // an inspector's score, whose threshold is 1
    std::vector<std::array<float, 4>> regions;  // and the boxes that reach it, the most anomalous first
    Unusable unusable = Unusable::No;  // or why it can't judge the picture, whose label is then never good
};

inline const char* name_of(Unusable reason) {
    const char* const names[] = {"", "dark", "bright", "blurred"};
    return names[int(reason)];
}

// A place in kClasses, or an inspector's heat, for each pixel of the buffer, row by row, with no padding.
using Mask = std::vector<unsigned char>;

namespace detail {

constexpr bool is_same_text(const char* a, const char* b) { return *a == *b && (!*a || is_same_text(a + 1, b + 1)); }

inline double clip(double value, double low, double high) { return std::min(std::max(value, low), high); }

using Rect = std::array<double, 4>;  // x1, y1, x2, y2

// What a kind of answer declares. Its header derives a struct from this one, and hides what it has more of.
struct KindBase {
    static constexpr Task task = Task::Raw;
    static constexpr bool has_boxes = false, has_mask = false;
    // Best first, in the upright image's pixels.
    static std::vector<Answer> answers(const std::vector<Tensor>&, const Image&, double) { return {}; }
    static Mask mask(const std::vector<Tensor>&, const Image&, double) { return {}; }
    // For the test vectors: further numbers of an object, from what its box and points don't show.
    static Tensor fingerprint(const Answer&, const Image&) { return {}; }
    // Merges the answers for an image and for its tiles.
    static std::vector<Answer> merge_tile_predictions(const std::vector<Rect>&, const std::vector<std::vector<Answer>>&, double) { return {}; }
};

// How a photo is made into the input: the size that it is resized to, and where its top left corner then lies.
struct Frame {
    int width = kWidth, height = kHeight, left, top;
    int photo_width, photo_height;
    double photo_x(double x) const { return (x - left) * photo_width / width; }
    double photo_y(double y) const { return (y - top) * photo_height / height; }
    explicit Frame(const Image& image) : photo_width(image.upright_width()), photo_height(image.upright_height()) {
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

// Returns the source pixels that make up one resized pixel along an axis: OpenCV's INTER_AREA, or its INTER_LINEAR.
inline std::vector<Tap> resize_taps(int at, int from, int to, bool use_area, std::ptrdiff_t step) {
    const double scale = double(from) / to;
    std::vector<Tap> taps;
    if (use_area) {
        const double begin = at * scale, end = std::min(begin + scale, double(from));
        for (int n = int(begin); n < end; ++n)
            taps.push_back({n * step, float((std::min(end, n + 1.0) - std::max(begin, double(n))) / scale)});
    } else {
        const double centre = clip((at + 0.5) * scale - 0.5, 0, from - 1);
        const int n = int(centre);
        taps = {{n * step, float(n + 1 - centre)}, {std::min(n + 1, from - 1) * step, float(centre - n)}};
    }
    return taps;
}

// Row by row, as OpenCV adds them up: another order would round some halves the other way.
inline float area_level(const unsigned char* origin, const std::vector<Tap>& rows, const std::vector<Tap>& columns, bool is_halved) {
    float sum = 0;
    for (const Tap& v : rows) {
        float row_sum = 0;
        for (const Tap& h : columns) row_sum += h.weight * origin[v.offset + h.offset];
        sum += v.weight * row_sum;
    }
    return is_halved ? std::floor(sum + 0.5f) : std::nearbyint(sum);  // a half goes up in OpenCV's path for halving, else to even
}

// In OpenCV's fixed point. In floating point, an eighth of the levels would be one off, which int8 magnifies.
inline float linear_level(const unsigned char* origin, const std::vector<Tap>& rows, const std::vector<Tap>& columns) {
    const auto fixed = [](const Tap& tap) { return int(tap.weight * 2048 + 0.5f); };
    int quarters = 0;
    for (const Tap& v : rows) {
        int sum = 0;
        for (const Tap& h : columns) sum += fixed(h) * origin[v.offset + h.offset];
        quarters += fixed(v) * (sum >> 4) >> 16;
    }
    return float((quarters + 2) / 4);
}

inline void keep_best(std::vector<Answer>& answers, size_t max_kept) {
    std::stable_sort(answers.begin(), answers.end(), [](const Answer& a, const Answer& b) { return a.score > b.score; });
    answers.resize(std::min(answers.size(), max_kept));
}

// kScoreThreshold stands for each class's own threshold. Any other value replaces them all.
inline double class_threshold(double threshold, int label) {
    return threshold == kScoreThreshold && label >= 0 && label < kClassCount ? kThresholds[label] : threshold;
}

inline float sigmoid(float logit) { return 1 / (1 + std::exp(-std::max(logit, -80.f))); }

// Maps a point from the upright image's pixels to the buffer's.
inline void rotate_to_buffer(const Image& image, float& x, float& y) {
    float width = float(image.upright_width()), height = float(image.upright_height());
    for (int turn = 0; turn < image.turns; ++turn) {
        std::swap(x, y);
        y = width - y;
        std::swap(width, height);
    }
}

inline void rotate_to_buffer(const Image& image, Answer& answer) {
    rotate_to_buffer(image, answer.x1, answer.y1);
    rotate_to_buffer(image, answer.x2, answer.y2);
    if (answer.x1 > answer.x2) std::swap(answer.x1, answer.x2);
    if (answer.y1 > answer.y2) std::swap(answer.y1, answer.y2);
    for (Point& point : answer.points) rotate_to_buffer(image, point.x, point.y);
    for (Point& corner : answer.corners) rotate_to_buffer(image, corner.x, corner.y);
}

// Judges by the bits, since -ffast-math turns std::isfinite into true.
inline bool is_finite(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7f800000u) != 0x7f800000u;
}

}  // namespace detail

// Makes the network's input for an image: turned upright, resized, padded or cropped, and normalised.
inline Error preprocess(const Image& image, Tensor& input) {
    if (kResize == Resize::None) return "this model's input is not one image; call forward() with tensors";
    const std::ptrdiff_t pixel = image.pixel_bytes(), row = image.row_bytes();
    if (!image.data || image.width < 1 || image.height < 1 || row < image.width * pixel)
        return "the image has no pixels, or a stride shorter than its rows";
    // Turning is only a matter of where to start in the buffer, and how to step through it.
    const std::ptrdiff_t bottom = (image.height - 1) * row, right = (image.width - 1) * pixel;
    const std::ptrdiff_t starts[] = {0, bottom, bottom + right, right}, steps[] = {pixel, -row, -pixel, row, pixel};
    const unsigned char* origin = image.data + starts[image.turns];
    const std::ptrdiff_t across = steps[image.turns], down = steps[(image.turns + 3) % 4];

    const detail::Frame frame(image);
    const bool use_area = frame.width <= image.upright_width() && frame.height <= image.upright_height();
    std::vector<std::vector<detail::Tap>> columns(kWidth);
    for (int x = std::max(frame.left, 0); x < std::min(frame.left + frame.width, kWidth); ++x)
        columns[x] = detail::resize_taps(x - frame.left, image.upright_width(), frame.width, use_area, across);
    const bool is_halved = 2 * frame.width == image.upright_width() && 2 * frame.height == image.upright_height();
    const bool red_first = image.format == Pixels::Rgb || image.format == Pixels::Rgba;
    input.resize(kInputs[0].size());
    for (int y = 0; y < kHeight; ++y) {
        std::vector<detail::Tap> rows;
        if (y >= frame.top && y < frame.top + frame.height)
            rows = detail::resize_taps(y - frame.top, image.upright_height(), frame.height, use_area, down);
        for (int x = 0; x < kWidth; ++x) {
            float levels[3];
            for (int c = 0; c < 3; ++c)
                levels[c] = rows.empty() || columns[x].empty() ? kPad
                            : use_area ? detail::area_level(origin + c, rows, columns[x], is_halved)
                                       : detail::linear_level(origin + c, rows, columns[x]);
            if (red_first == (kColor == Color::Bgr)) std::swap(levels[0], levels[2]);
            if (kColor == Color::Gray) levels[0] = std::floor(0.299f * levels[0] + 0.587f * levels[1] + 0.114f * levels[2] + 0.5f);
            for (int c = 0; c < (kColor == Color::Gray ? 1 : 3); ++c)
                input[(size_t(c) * kHeight + y) * kWidth + x] = (levels[c] - kMean[c]) * kScale[c];
        }
    }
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

// Returns one of the bundle's files, or nothing if it is missing.
inline std::string read(const std::string& folder, const File& file) {
    std::string data;
    if (FILE* stream = std::fopen((folder + "/" + file.name).c_str(), "rb")) {
        data.resize(file.bytes + 1);
        data.resize(std::fread(&data[0], 1, data.size(), stream));
        std::fclose(stream);
    }
    return data;
}

}  // namespace edgepipe

#endif  // EDGEPIPE_CORE_H
