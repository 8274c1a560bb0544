// The native side of EdgePipe.java. A failure becomes an IllegalStateException.
#include <jni.h>

#include "edgepipe.h"

namespace {

bool throw_if(JNIEnv* env, edgepipe::Error error) {
    if (error) env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), error);
    return error != nullptr;
}

std::vector<jbyte> from_java(JNIEnv* env, jbyteArray array) {
    std::vector<jbyte> data(array ? env->GetArrayLength(array) : 0);
    if (!data.empty()) env->GetByteArrayRegion(array, 0, jsize(data.size()), data.data());
    return data;
}

jbyteArray to_java(JNIEnv* env, const void* data, size_t size) {
    jbyteArray array = env->NewByteArray(jsize(size));
    if (array) env->SetByteArrayRegion(array, 0, jsize(size), static_cast<const jbyte*>(data));
    return array;
}

template <class Result, class... Threshold>
bool run_model(JNIEnv* env, jlong handle, jobject pixels, edgepipe::Image image, Result& result, Threshold... threshold) {
    const edgepipe::Model* model = reinterpret_cast<edgepipe::Model*>(handle);
    image.data = static_cast<unsigned char*>(env->GetDirectBufferAddress(pixels));
    const jlong needed = (image.height - 1LL) * image.row_bytes() + jlong(image.width) * image.pixel_bytes();
    const bool fits = env->GetDirectBufferCapacity(pixels) >= needed;
    return !throw_if(env, !model  ? "the model is closed"
                        : !fits ? "the pixels must be a direct buffer that holds the whole image"
                                : model->run(image, result, threshold...));
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_edgepipe_EdgePipe_load(JNIEnv* env, jclass, jbyteArray param, jbyteArray weights) {
    const std::vector<jbyte> text = from_java(env, param), data = from_java(env, weights);
    edgepipe::Model* model = new edgepipe::Model;
    if (!throw_if(env, model->load(text.data(), text.size(), data.data(), data.size()))) return reinterpret_cast<jlong>(model);
    delete model;
    return 0;
}

JNIEXPORT void JNICALL Java_edgepipe_EdgePipe_free(JNIEnv*, jclass, jlong model) {
    delete reinterpret_cast<edgepipe::Model*>(model);
}

JNIEXPORT void JNICALL Java_edgepipe_EdgePipe_replay(JNIEnv* env, jclass, jlong handle, jbyteArray vectors) {
    const edgepipe::Model* model = reinterpret_cast<edgepipe::Model*>(handle);
    const std::vector<jbyte> data = from_java(env, vectors);
    throw_if(env, model ? model->replay(data.data(), data.size()) : "the model is closed");
}

// As bytes, since JNI's own strings are not real UTF-8.
JNIEXPORT jbyteArray JNICALL Java_edgepipe_EdgePipe_name(JNIEnv* env, jclass, jint label) {
    if (throw_if(env, label < 0 || label >= edgepipe::kClassCount ? "the model has no class of that number" : nullptr)) return nullptr;
    return to_java(env, edgepipe::kClasses[label], std::strlen(edgepipe::kClasses[label]));
}

JNIEXPORT jdouble JNICALL Java_edgepipe_EdgePipe_scoreThreshold(JNIEnv*, jclass) { return edgepipe::kScoreThreshold; }

// All the outputs, one after another.
JNIEXPORT jfloatArray JNICALL Java_edgepipe_EdgePipe_outputs(JNIEnv* env, jclass, jlong model, jobject pixels, jint width,
                                                             jint height, jint format, jint stride, jint turns) {
    std::vector<edgepipe::Tensor> outputs;
    if (!run_model(env, model, pixels, edgepipe::Image(nullptr, width, height, edgepipe::Pixels(format), stride, turns), outputs)) return nullptr;
    edgepipe::Tensor flat;
    for (const edgepipe::Tensor& output : outputs) flat.insert(flat.end(), output.begin(), output.end());
    jfloatArray array = env->NewFloatArray(jsize(flat.size()));
    if (array && !flat.empty()) env->SetFloatArrayRegion(array, 0, jsize(flat.size()), flat.data());
    return array;
}

// Each answer's fields, in the order in which Answer's constructor reads them. A list comes after its length.
JNIEXPORT jdoubleArray JNICALL Java_edgepipe_EdgePipe_run(JNIEnv* env, jclass, jlong model, jobject pixels, jint width,
                                                          jint height, jint format, jint stride, jint turns, jdouble threshold) {
    std::vector<edgepipe::Answer> answers;
    if (!run_model(env, model, pixels, edgepipe::Image(nullptr, width, height, edgepipe::Pixels(format), stride, turns), answers, threshold)) return nullptr;
    std::vector<double> flat;
    for (const edgepipe::Answer& a : answers) {
        flat.insert(flat.end(), {double(a.label), a.score, a.x1, a.y1, a.x2, a.y2, double(a.area), double(a.points.size())});
        for (const edgepipe::Point& p : a.points) flat.insert(flat.end(), {p.x, p.y, p.score});
        flat.push_back(double(a.corners.size()));
        for (const edgepipe::Point& p : a.corners) flat.insert(flat.end(), {p.x, p.y});
        flat.push_back(double(a.runs.size()));
        flat.insert(flat.end(), a.runs.begin(), a.runs.end());
        flat.insert(flat.end(), {a.anomaly, double(a.unusable), double(a.regions.size())});
        for (const std::array<float, 4>& region : a.regions) flat.insert(flat.end(), region.begin(), region.end());
    }
    jdoubleArray array = env->NewDoubleArray(jsize(flat.size()));
    if (array && !flat.empty()) env->SetDoubleArrayRegion(array, 0, jsize(flat.size()), flat.data());
    return array;
}

JNIEXPORT jbyteArray JNICALL Java_edgepipe_EdgePipe_mask(JNIEnv* env, jclass, jlong model, jobject pixels, jint width,
                                                         jint height, jint format, jint stride, jint turns) {
    edgepipe::Mask mask;
    if (!run_model(env, model, pixels, edgepipe::Image(nullptr, width, height, edgepipe::Pixels(format), stride, turns), mask)) return nullptr;
    return to_java(env, mask.data(), mask.size());
}

}  // extern "C"
