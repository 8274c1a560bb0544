// The native side of Tracker.java and Counter.java. Objects pass as rows of numbers, and lines and zones by number.
#include <jni.h>

#include "edgepipe_counter.h"

namespace {

using Numbers = std::vector<double>;

bool throw_if(JNIEnv* env, edgepipe::Error error) {
    if (error) env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), error);
    return error != nullptr;
}

// Returns null, with an exception on its way, once the object is closed.
template <class Native>
Native* from_handle(JNIEnv* env, jlong handle) {
    throw_if(env, handle ? nullptr : "it is closed");
    return reinterpret_cast<Native*>(handle);
}

Numbers from_java(JNIEnv* env, jdoubleArray array) {
    Numbers values(env->GetArrayLength(array));
    if (!values.empty()) env->GetDoubleArrayRegion(array, 0, jsize(values.size()), values.data());
    return values;
}

jdoubleArray to_java(JNIEnv* env, const Numbers& values) {
    jdoubleArray array = env->NewDoubleArray(jsize(values.size()));
    if (array && !values.empty()) env->SetDoubleArrayRegion(array, 0, jsize(values.size()), values.data());
    return array;
}

edgepipe::Answer make_answer(double label, double score, const double* box) {
    return {int(label), "", float(score), float(box[0]), float(box[1]), float(box[2]), float(box[3]), {}};
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_edgepipe_Tracker_make(JNIEnv*, jclass, jdouble threshold) {
    return reinterpret_cast<jlong>(new edgepipe::Tracker(threshold));
}

JNIEXPORT void JNICALL Java_edgepipe_Tracker_free(JNIEnv*, jclass, jlong handle) { delete reinterpret_cast<edgepipe::Tracker*>(handle); }

JNIEXPORT jdouble JNICALL Java_edgepipe_Tracker_leastScore(JNIEnv* env, jclass, jlong handle) {
    const edgepipe::Tracker* tracker = from_handle<edgepipe::Tracker>(env, handle);
    return tracker ? tracker->least_score() : 0;
}

JNIEXPORT jdoubleArray JNICALL Java_edgepipe_Tracker_update(JNIEnv* env, jclass, jlong handle, jdoubleArray array, jdouble seconds) {
    Numbers rows = from_java(env, array), flat;
    std::vector<edgepipe::Answer> answers;
    for (size_t at = 0; at < rows.size(); at += 6) answers.push_back(make_answer(rows[at], rows[at + 1], &rows[at + 2]));
    std::vector<edgepipe::Tracked> tracked;
    edgepipe::Tracker* tracker = from_handle<edgepipe::Tracker>(env, handle);
    if (!tracker || throw_if(env, tracker->update(answers, seconds, tracked))) return nullptr;
    for (const edgepipe::Tracked& t : tracked) flat.insert(flat.end(), {double(t.index), double(t.id), double(t.label), t.origin_x, t.origin_y});
    return to_java(env, flat);
}

JNIEXPORT jlong JNICALL Java_edgepipe_Counter_make(JNIEnv*, jclass) { return reinterpret_cast<jlong>(new edgepipe::Counter); }

JNIEXPORT void JNICALL Java_edgepipe_Counter_free(JNIEnv*, jclass, jlong handle) { delete reinterpret_cast<edgepipe::Counter*>(handle); }

JNIEXPORT void JNICALL Java_edgepipe_Counter_add(JNIEnv* env, jclass, jlong handle, jint number, jboolean is_line, jdoubleArray array) {
    const Numbers p = from_java(env, array);
    const std::string name = std::to_string(number);
    if (edgepipe::Counter* counter = from_handle<edgepipe::Counter>(env, handle))
        throw_if(env, is_line ? counter->add_line(name, p[0], p[1], p[2], p[3]) : counter->add_zone(name, p));
}

JNIEXPORT jdoubleArray JNICALL Java_edgepipe_Counter_update(JNIEnv* env, jclass, jlong handle, jdoubleArray array, jdouble seconds) {
    Numbers rows = from_java(env, array), flat;
    std::vector<edgepipe::Tracked> tracked(rows.size() / 8);
    for (size_t n = 0; n < tracked.size(); ++n) {
        const double* row = &rows[8 * n];
        static_cast<edgepipe::Answer&>(tracked[n]) = make_answer(row[1], 1, row + 2);
        tracked[n].id = static_cast<long long>(row[0]);
        tracked[n].origin_x = row[6], tracked[n].origin_y = row[7];
    }
    std::vector<edgepipe::Event> events;
    edgepipe::Counter* counter = from_handle<edgepipe::Counter>(env, handle);
    if (!counter || throw_if(env, counter->update(tracked, seconds, events))) return nullptr;
    for (const edgepipe::Event& e : events) flat.insert(flat.end(), {std::stod(e.name), double(e.id), double(e.label), double(e.is_in), e.stay});
    return to_java(env, flat);
}

JNIEXPORT jdoubleArray JNICALL Java_edgepipe_Counter_inside(JNIEnv* env, jclass, jlong handle, jint number) {
    const edgepipe::Counter* counter = from_handle<edgepipe::Counter>(env, handle);
    if (!counter) return nullptr;
    Numbers flat;
    for (const auto& stay : counter->inside(std::to_string(number))) flat.insert(flat.end(), {double(stay.first), stay.second});
    return to_java(env, flat);
}

}  // extern "C"
