// The native side of EdgePipe.java. A failure becomes an IllegalStateException.
#include <jni.h>

#include "edgepipe.h"

namespace {

bool failed(JNIEnv* env, edgepipe::Error error) {
    if (error) env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), error);
    return error != nullptr;
}

std::vector<jbyte> bytes(JNIEnv* env, jbyteArray array) {
    std::vector<jbyte> data(array ? env->GetArrayLength(array) : 0);
    if (!data.empty()) env->GetByteArrayRegion(array, 0, jsize(data.size()), data.data());
    return data;
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_edgepipe_EdgePipe_load(JNIEnv* env, jclass, jbyteArray param, jbyteArray weights) {
    const std::vector<jbyte> text = bytes(env, param), data = bytes(env, weights);
    edgepipe::Model* model = new edgepipe::Model;
    if (!failed(env, model->load(text.data(), text.size(), data.data(), data.size()))) return reinterpret_cast<jlong>(model);
    delete model;
    return 0;
}

JNIEXPORT void JNICALL Java_edgepipe_EdgePipe_free(JNIEnv*, jclass, jlong model) {
    delete reinterpret_cast<edgepipe::Model*>(model);
}

// As bytes, since JNI's own strings are not real UTF-8.
JNIEXPORT jbyteArray JNICALL Java_edgepipe_EdgePipe_name(JNIEnv* env, jclass, jint label) {
    const char* name = edgepipe::kClasses[label];
    jbyteArray array = env->NewByteArray(jsize(std::strlen(name)));
    if (array) env->SetByteArrayRegion(array, 0, jsize(std::strlen(name)), reinterpret_cast<const jbyte*>(name));
    return array;
}

// Six floats for each answer or, if `raw`, all the outputs one after another.
JNIEXPORT jfloatArray JNICALL Java_edgepipe_EdgePipe_run(JNIEnv* env, jclass, jlong handle, jobject pixels, jint width,
                                                         jint height, jint format, jint stride, jint turns, jboolean raw) {
    const edgepipe::Model* model = reinterpret_cast<edgepipe::Model*>(handle);
    const edgepipe::Image image(static_cast<unsigned char*>(env->GetDirectBufferAddress(pixels)), width, height,
                                edgepipe::Pixels(format), stride, turns);
    const jlong row = jlong(width) * image.pixel_bytes(), needed = (height - 1LL) * (stride ? stride : row) + row;
    const bool fits = env->GetDirectBufferCapacity(pixels) >= needed;
    std::vector<edgepipe::Answer> answers;
    std::vector<edgepipe::Tensor> outputs;
    if (failed(env, !model  ? "the model is closed"
                    : !fits ? "the pixels must be a direct buffer that holds the whole image"
                    : raw   ? model->run(image, outputs)
                            : model->run(image, answers)))
        return nullptr;
    edgepipe::Tensor flat;
    for (const edgepipe::Tensor& output : outputs) flat.insert(flat.end(), output.begin(), output.end());
    for (const edgepipe::Answer& a : answers) flat.insert(flat.end(), {float(a.label), a.score, a.x1, a.y1, a.x2, a.y2});
    jfloatArray array = env->NewFloatArray(jsize(flat.size()));
    if (array && !flat.empty()) env->SetFloatArrayRegion(array, 0, jsize(flat.size()), flat.data());
    return array;
}

}  // extern "C"
