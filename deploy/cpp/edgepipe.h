// Runs this bundle's model on a pixel buffer. Needs C++11 and ncnn; uses no exceptions and no RTTI.
//
//     edgepipe::Model model;
//     std::vector<edgepipe::Answer> answers;
//     edgepipe::Image image(pixels, width, height, edgepipe::Pixels::Rgba, row_bytes, quarter_turns);
//     if (edgepipe::Error error = model.load("path/to/bundle")) puts(error);
//     else if (edgepipe::Error error = model.run(image, answers)) puts(error);
//
// With EDGEPIPE_NO_NCNN defined, all but Model is compiled, for use with another runtime's outputs.
#ifndef EDGEPIPE_H
#define EDGEPIPE_H

#include <chrono>
#include <string>

#include "edgepipe_answers.h"
#include "edgepipe_core.h"
#include "edgepipe_counter.h"
#include "edgepipe_vectors.h"

#ifndef EDGEPIPE_NO_NCNN
#include <datareader.h>
#include <net.h>
#endif

namespace edgepipe {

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

    // Loads from the .param and .bin in memory. Both are copied, so the caller may free them.
    Error load(const void* param, size_t param_size, const void* weights, size_t weights_size, const Options& options = Options()) {
        loaded_ = false;
        net_.clear();
        if (!matches(kParam, param, param_size)) return "the .param file is missing, cut or from another model";
        if (!matches(kBin, weights, weights_size)) return "the .bin file is missing, cut or from another model";
        net_.opt.use_fp16_packed = net_.opt.use_fp16_storage = net_.opt.use_fp16_arithmetic = fp16_ = options.fp16;
        net_.opt.use_bf16_storage = false;
        net_.opt.use_winograd_convolution = kWinograd;
        net_.opt.use_winograd63_convolution = !fp16_;  // in fp16, its large tiles multiply the rounding error
        if (options.threads > 0) net_.opt.num_threads = options.threads;
        const std::string text(static_cast<const char*>(param), param_size);
        // ncnn points into it, wants it aligned, and reads a little past the end of a constant.
        weights_.resize((weights_size + NCNN_MALLOC_OVERREAD) / sizeof(float) + 1);
        std::memcpy(weights_.data(), weights, weights_size);
        const unsigned char* cursor = reinterpret_cast<const unsigned char*>(weights_.data());
        if (net_.load_param_mem(text.c_str()) || net_.load_model(ncnn::DataReaderFromMemory(cursor)))
            return "ncnn could not load the model; is it older than the bundle's, or built without some layer?";
        loaded_ = true;
        return nullptr;
    }

    Error run(const Image& image, std::vector<Answer>& answers, double score_threshold = kScoreThreshold) const {
        const auto network = [this](const Image& view, std::vector<Tensor>& outputs) { return run(view, outputs); };
        return answer(network, image, answers, score_threshold);
    }

    Error run(const Image& image, Mask& mask, double score_threshold = kScoreThreshold) const {
        std::vector<Tensor> outputs;
        mask.clear();
        if (Error error = run(image, outputs)) return error;
        return decode(outputs, image, mask, score_threshold);
    }

    // Gives the raw outputs for an image, as kOutputs describes them.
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
        std::vector<Tensor> expected;
        for (const Blob& blob : kOutputs) expected.push_back(take(blob));
        result.error = detail::relative_error(outputs, expected);
        result.passed = result.error <= result.limit;
        return nullptr;
    }

    // Replays the bundle's self_test.vectors, from an image to its answer. Returns the first step that differs.
    Error replay(const void* data, size_t size) const {
        return detail::replay(data, size, [this](const Tensor& input, const std::vector<Tensor>& expected) -> Error {
            std::vector<Tensor> outputs;
            if (Error error = forward({input}, outputs)) return error;
            return detail::relative_error(outputs, expected) <= kSelfTestLimits[fp16_] ? nullptr : "the network gives other outputs";
        });
    }

private:
    Tensor weights_;  // before the net, so that it outlives it
    ncnn::Net net_;
    bool loaded_ = false, fp16_ = false;
};

#endif  // EDGEPIPE_NO_NCNN

}  // namespace edgepipe

#endif  // EDGEPIPE_H
