// Tracking objects from frame to frame. It does what infer.py's Tracker does, step for step; the reasons are there.
//
//     edgepipe::Tracker tracker(edgepipe::kScoreThreshold);
//     model.run(image, answers, tracker.least_score());
//     tracker.update(answers, seconds, tracked);
#ifndef EDGEPIPE_TRACKER_H
#define EDGEPIPE_TRACKER_H

#include <array>
#include <tuple>

#include "edgepipe_core.h"

namespace edgepipe {

// An answer with its track's id, and the label that its track has mostly had.
struct Tracked : Answer {
    long long id;
    double origin_x, origin_y;  // the centre where it first showed
    size_t index;               // among the frame's answers
};

namespace detail {

using Measurement = std::array<double, 4>;  // a box's centre, and the logarithms of its width and height
constexpr double kMeasurementStd[] = {0.12, 0.1, 0.33, 0.1}, kInitialSpeedStd[] = {1.8, 1.8, 0.22, 0.22};
constexpr double kAccelerationStd[] = {0.23, 0.15, 0.1, 0.018}, kDriftStd = 0.032, kBrakingStd = 0.24, kMaxStepSeconds = 0.5;
constexpr double kManoeuvreGate = 3, kManoeuvreShare = 0.4, kManoeuvreSeconds = 0.2;
constexpr double kSliverShare = 0.6, kSliverSpeedup = 1.5, kSliverPlaceStd = 0.35, kSliverSideStd = 0.3, kShrinkRate = 0.2;
constexpr double kWeakScoreShare = 0.2, kGate = 18, kWeakGate = 6.5, kLostGate = 6, kRecoveryGate = 8.5, kLostReach = 0.55, kLostWay = 0.9;
constexpr double kRecentSeconds = 0.42, kLostSeconds = 6, kLostIntervals = 2.5, kUnconfirmedSeconds = 0.11;
constexpr double kNewObjectCost = 20, kCrowdingDiscount = 3.3, kArrivalSeconds = 10, kLeastCrowding = 0.3;
constexpr double kMinConfirmSeconds = 0.09, kMaxConfirmSeconds = 0.38, kEnoughEvidence = 0.9;
constexpr double kClassChangeCost = 4, kUnconfirmedCost = 27, kLowScoreCost = 26, kDuplicateIou = 0.6, kMaxLabelLead = 10;
constexpr double kJumpStd = 1.2, kSamePlace = 0.3, kMaxRecoveryGrowth = 0.5;
constexpr double kNever = -1e300;

inline double square(double value) { return value * value; }
inline double tempo(double elapsed) { return kMaxStepSeconds / (elapsed > kMaxStepSeconds ? elapsed : kMaxStepSeconds); }

struct FrameClock {
    double now = kNever, previous = kNever, interval = 0;
    double patience = kLostSeconds;  // an object that has not been seen for longer is gone

    Error advance(double seconds) {
        if (!(seconds >= now && is_finite(float(seconds)))) return "time must go on";
        const double next = now == kNever ? 0 : seconds - now;
        patience = std::max(double(kLostSeconds), kLostIntervals * std::min(next, interval));
        previous = now, now = seconds, interval = next;
        return nullptr;
    }
};

inline Measurement measure_box(const Answer& a) {
    const double width = std::max(double(a.x2) - a.x1, 1e-6), height = std::max(double(a.y2) - a.y1, 1e-6);
    return {{(double(a.x1) + a.x2) / 2, (double(a.y1) + a.y2) / 2, std::log(width), std::log(height)}};
}

inline double box_iou(const Answer& a, const Answer& b) {
    const auto area = [](double x1, double y1, double x2, double y2) { return std::max(x2 - x1, 0.0) * std::max(y2 - y1, 0.0); };
    const double shared = area(std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2), std::min(a.y2, b.y2));
    return shared / std::max(area(a.x1, a.y1, a.x2, a.y2) + area(b.x1, b.y1, b.x2, b.y2) - shared, 1e-12);
}

// A Kalman filter of constant velocity for each part of a measurement.
struct KalmanFilter {
    Measurement mean, measured, speed{}, variance{}, covariance{}, speed_variance{};
    std::array<double, 2> sides, whole_sides;  // as filtered when it was last seen, and the largest of late
    bool is_beyond = false;                    // whether it is expected beyond an occluder

    explicit KalmanFilter(const Measurement& measurement) : mean(measurement), measured(measurement) {
        sides = whole_sides = {{std::exp(mean[2]), std::exp(mean[3])}};
        for (int n = 0; n < 4; ++n) {
            variance[n] = measurement_variance(n);
            speed_variance[n] = square(kInitialSpeedStd[n]) * squared_size(n);
        }
    }

    double measurement_variance(int n) const { return square(kMeasurementStd[n] * (n < 2 ? sides[n] : 1)); }
    double squared_size(int n) const { return n < 2 ? sides[0] * sides[1] : 1; }
    double squared_speed() const { return square(speed[0]) + square(speed[1]); }
    Measurement innovation_variance() const {
        Measurement sum = variance;
        for (int n = 0; n < 4; ++n) sum[n] += measurement_variance(n);
        return sum;
    }

    void predict(double elapsed) {
        const double slowing = tempo(elapsed);
        for (int n = 0; n < 4; ++n) {
            const double size = squared_size(n), drift = square(kDriftStd) * slowing * size;
            const double braking = square(kBrakingStd) * (n < 2 ? squared_speed() : square(speed[n]));
            const double change = (square(kAccelerationStd[n] * slowing) * size + braking) * slowing * elapsed;
            mean[n] += speed[n] * elapsed;
            variance[n] += elapsed * (2 * covariance[n] + elapsed * (speed_variance[n] + change / 3) + drift);
            covariance[n] += elapsed * (speed_variance[n] + change / 2);
            speed_variance[n] += change;
        }
    }

    void update(const Measurement& measurement, double elapsed) {
        if (is_beyond) mean = measurement;
        is_beyond = false;
        const Measurement innovation = innovation_variance();
        for (int n = 0; n < 4; ++n) {
            const double gain = variance[n] / innovation[n], speed_gain = covariance[n] / innovation[n];
            const double error = measurement[n] - mean[n];
            speed[n] += speed_gain * error;
            mean[n] += gain * error;
            speed_variance[n] -= speed_gain * covariance[n];
            if (n < 2 && square(error) > kManoeuvreGate * innovation[n])
                speed_variance[n] += square(error * kManoeuvreShare / std::max(elapsed, double(kManoeuvreSeconds)));
            variance[n] *= 1 - gain;
            covariance[n] *= 1 - gain;
        }
        measured = measurement;
        sides = {{std::exp(mean[2]), std::exp(mean[3])}};
        for (int n = 0; n < 2; ++n) whole_sides[n] = std::max(whole_sides[n] * std::exp(-kShrinkRate * elapsed), sides[n]);
    }

    bool is_sliver() const { return std::exp(measured[2]) < kSliverShare * whole_sides[0] || std::exp(measured[3]) < kSliverShare * whole_sides[1]; }

    // Moves a sliver that has just vanished on: its rear was the last to show, its front is next.
    void expect_beyond_occluder() {
        const int axis = std::abs(speed[1]) > std::abs(speed[0]);
        const double shown = std::exp(measured[axis + 2]), whole = whole_sides[axis];
        if (shown >= kSliverShare * whole) return;
        mean[axis] += std::copysign(whole - shown, speed[axis]);
        variance[axis] += square(kSliverPlaceStd * (whole - shown));
        is_beyond = true;
        speed[axis] *= kSliverSpeedup;
        mean[axis + 2] = measured[axis + 2], speed[axis + 2] = 0;
        variance[axis + 2] += square(kSliverSideStd);
    }
};

// A frame's measurements, sorted from left to right, so that only a strip around each track is looked at.
struct Measurements {
    std::vector<Measurement> all;
    std::vector<size_t> order;

    explicit Measurements(const std::vector<Answer>& answers) {
        for (const Answer& answer : answers) {
            order.push_back(all.size());
            all.push_back(measure_box(answer));
        }
        std::sort(order.begin(), order.end(), [this](size_t a, size_t b) { return all[a][0] < all[b][0]; });
    }

    template <class Visit>
    void for_each_near(double x, double reach, Visit visit) const {
        auto at = std::lower_bound(order.begin(), order.end(), x - reach, [this](size_t n, double bound) { return all[n][0] < bound; });
        for (; at != order.end() && all[*at][0] <= x + reach; ++at) visit(*at);
    }

    // Calls visit(index, distance, uncertainty) for each measurement within the gate.
    template <class Visit>
    void for_each_gated(const KalmanFilter& filter, double gate, Visit visit) const {
        const Measurement innovation = filter.innovation_variance();
        double uncertainty = 0;
        for (int n = 0; n < 4; ++n) uncertainty += std::log(innovation[n] / filter.measurement_variance(n));
        for_each_near(filter.mean[0], std::sqrt(gate * innovation[0]), [&](size_t index) {
            double distance = 0;
            for (int n = 0; n < 4; ++n) distance += square(all[index][n] - filter.mean[n]) / innovation[n];
            if (distance <= gate) visit(index, distance, uncertainty);
        });
    }
};

struct Track {
    KalmanFilter filter;
    long long id;  // 0 until it is confirmed
    int label;
    const char* name;
    double lead, evidence, born, last_seen, origin_x, origin_y;
    bool is_recent, is_matched, is_recovered;
};

}  // namespace detail

class Tracker {
public:
    // A detection with a score from `threshold` is trusted. Weaker ones, down to least_score(), only keep tracks alive.
    // kScoreThreshold stands for each class's own threshold.
    explicit Tracker(double threshold = 0.5) : threshold_(threshold) {}
    double least_score() const {
        double lowest = detail::class_threshold(threshold_, 0);
        for (int label = 1; label < kClassCount; ++label) lowest = std::min(lowest, detail::class_threshold(threshold_, label));
        return detail::kWeakScoreShare * lowest;
    }

    // Fills `tracked` with the frame's confirmed objects. `seconds` is its time on any clock.
    Error update(const std::vector<Answer>& answers, double seconds, std::vector<Tracked>& tracked) {
        tracked.clear();
        for (const Answer& a : answers)
            if (!detail::is_finite(a.score + a.x1 + a.y1 + a.x2 + a.y2)) return "each object needs a finite score and box";
        if (Error error = clock_.advance(seconds)) return error;
        const detail::Measurements measurements(answers);
        predict();
        track_of_.assign(answers.size(), -1);
        greedy_match(match(answers, measurements));
        recover(answers, measurements);
        for (size_t n = 0; n < answers.size(); ++n) {
            if (track_of_[n] < 0) continue;
            detail::Track& track = tracks_[track_of_[n]];
            track.filter.update(measurements.all[n], clock_.interval);
            vote_and_confirm(track, answers[n]);
            if (track.id) tracked.push_back(as_tracked(answers[n], n, track));
        }
        for (detail::Track& track : tracks_)
            if (track.id && track.last_seen == clock_.previous && clock_.interval > 0) track.filter.expect_beyond_occluder();
        for (size_t n = 0; n < answers.size(); ++n)
            if (is_trusted_and_unmatched(answers, n) && !is_duplicate(answers, measurements, n)) start_track(answers[n], measurements.all[n]);
        return nullptr;
    }

private:
    using Pair = std::tuple<bool, double, size_t, size_t>;  // whether it comes second, its cost, the track and the answer

    double threshold_of(const Answer& a) const { return detail::class_threshold(threshold_, a.label); }
    bool is_trusted_and_unmatched(const std::vector<Answer>& answers, size_t n) const { return track_of_[n] < 0 && answers[n].score >= threshold_of(answers[n]); }
    double evidence(const Answer& a) const { return detail::square((a.score - threshold_of(a)) / std::max(1 - threshold_of(a), 1e-9)); }

    void predict() {
        using namespace detail;
        const auto is_gone = [&](const Track& t) {
            return clock_.now - t.last_seen > clock_.patience || (!t.id && clock_.previous - t.last_seen >= kUnconfirmedSeconds + t.last_seen - t.born);
        };
        tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), is_gone), tracks_.end());
        for (Track& track : tracks_) {
            if (track.born == clock_.previous)
                for (double& variance : track.filter.speed_variance) variance *= square(tempo(clock_.interval));
            track.filter.predict(clock_.interval);
            track.is_recent = clock_.previous - track.last_seen < kRecentSeconds;
            track.is_matched = track.is_recovered = false;
        }
        arrivals_ *= std::exp(-clock_.interval / kArrivalSeconds);
    }

    std::vector<Pair> match(const std::vector<Answer>& answers, const detail::Measurements& measurements) const {
        using namespace detail;
        std::vector<Pair> pairs;
        for (size_t row = 0; row < tracks_.size(); ++row) {
            const Track& track = tracks_[row];
            measurements.for_each_gated(track.filter, track.is_recent ? kGate : kLostGate, [&](size_t n, double distance, double uncertainty) {
                const double score = answers[n].score, threshold = threshold_of(answers[n]);
                const bool is_weak = score < threshold;
                if (is_weak && !(score >= kWeakScoreShare * threshold && distance <= kWeakGate && track.id && track.is_recent)) return;
                if (!track.is_recent && !can_revive(track, measurements.all[n], distance + uncertainty)) return;
                const double penalty = kClassChangeCost * (track.label != answers[n].label) + kUnconfirmedCost * !track.id;
                pairs.emplace_back(is_weak, distance + uncertainty + kLowScoreCost * (1 - score) + penalty, row, n);
            });
        }
        return pairs;
    }

    bool can_revive(const detail::Track& track, const detail::Measurement& measurement, double cost) const {
        using namespace detail;
        const KalmanFilter& filter = track.filter;
        const double way = std::sqrt(filter.squared_speed()) * (clock_.now - track.last_seen);
        const double reach = kLostReach * std::sqrt(filter.whole_sides[0] * filter.whole_sides[1]) + kLostWay * way;
        const bool is_in_reach = std::hypot(measurement[0] - filter.mean[0], measurement[1] - filter.mean[1]) <= reach;
        return is_in_reach && cost <= kNewObjectCost - kCrowdingDiscount * std::log(kLeastCrowding + arrivals_);
    }

    // Matches tracks again from where they were last seen, as if their speed were unknown.
    void recover(const std::vector<Answer>& answers, const detail::Measurements& measurements) {
        using namespace detail;
        const auto restarted = [&](const Track& track) {
            KalmanFilter filter(track.filter.measured);
            for (int n = 0; n < 4; ++n) {
                const double speed_std = n < 2 && !track.id ? kJumpStd / clock_.interval : kInitialSpeedStd[n] * tempo(clock_.interval);
                filter.speed_variance[n] = square(speed_std) * filter.squared_size(n);
            }
            filter.predict(clock_.interval);
            filter.whole_sides = track.filter.whole_sides;
            return filter;
        };
        std::vector<Pair> pairs;
        for (size_t row = 0; row < tracks_.size() && clock_.interval > 0; ++row) {
            const Track& track = tracks_[row];
            const bool is_hidden = track.last_seen < clock_.previous;
            if (track.is_matched || (is_hidden && (!track.id || track.filter.is_sliver()))) continue;
            const KalmanFilter filter = restarted(track);
            measurements.for_each_gated(filter, kRecoveryGate, [&](size_t n, double distance, double) {
                const Measurement& found = measurements.all[n];
                const auto change = [&](int side) { return std::abs(std::exp(found[side + 2]) - filter.sides[side]); };
                const double size = std::sqrt(filter.squared_size(0));
                const double growth = std::max(change(0), change(1)) / size * std::sqrt(kLeastCrowding + arrivals_);
                const double shift = std::hypot(found[0] - filter.measured[0], found[1] - filter.measured[1]) / size;
                const bool is_alike = growth <= kMaxRecoveryGrowth && (!is_hidden || shift <= kSamePlace);
                if (is_trusted_and_unmatched(answers, n) && (!track.id || is_alike)) pairs.emplace_back(!track.id, distance, row, n);
            });
        }
        for (size_t row : greedy_match(pairs)) tracks_[row].filter = restarted(tracks_[row]), tracks_[row].is_recovered = true;
    }

    // Takes each pair, the best first, whose track and answer are both still free. Returns those tracks.
    std::vector<size_t> greedy_match(std::vector<Pair> pairs) {
        std::sort(pairs.begin(), pairs.end());
        std::vector<size_t> rows;
        for (const Pair& pair : pairs) {
            const size_t row = std::get<2>(pair), n = std::get<3>(pair);
            if (tracks_[row].is_matched || track_of_[n] >= 0) continue;
            tracks_[row].is_matched = true;
            track_of_[n] = std::ptrdiff_t(row);
            rows.push_back(row);
        }
        return rows;
    }

    void vote_and_confirm(detail::Track& track, const Answer& answer) {
        using namespace detail;
        track.last_seen = clock_.now;
        const double lead = track.lead + (track.label == answer.label ? answer.score : -answer.score);
        if (lead < 0) track.label = answer.label, track.name = answer.name;
        track.lead = std::min(std::abs(lead), kMaxLabelLead);
        if (track.id) return;
        track.evidence += evidence(answer);
        const double needed = track.evidence >= kEnoughEvidence ? kMinConfirmSeconds : kMaxConfirmSeconds;
        if (clock_.now - track.born >= needed && !track.is_recovered) track.id = ++last_id_, ++arrivals_;
    }

    static Tracked as_tracked(const Answer& answer, size_t index, const detail::Track& track) {
        Tracked result;
        static_cast<Answer&>(result) = answer;
        result.label = track.label, result.name = track.name;
        result.id = track.id, result.index = index;
        result.origin_x = track.origin_x, result.origin_y = track.origin_y;
        return result;
    }

    bool is_duplicate(const std::vector<Answer>& answers, const detail::Measurements& measurements, size_t index) const {
        bool overlaps = false;
        measurements.for_each_near(measurements.all[index][0], std::exp(measurements.all[index][2]) / 2, [&](size_t n) {
            const bool is_better = track_of_[n] >= 0 || answers[n].score > answers[index].score || (answers[n].score == answers[index].score && n < index);
            overlaps = overlaps || (is_better && detail::box_iou(answers[index], answers[n]) > detail::kDuplicateIou);
        });
        return overlaps;
    }

    void start_track(const Answer& a, const detail::Measurement& measurement) {
        tracks_.push_back({detail::KalmanFilter(measurement), 0, a.label, a.name, a.score, evidence(a), clock_.now, clock_.now, measurement[0], measurement[1], true, true, false});
    }

    double threshold_, arrivals_ = 0;
    detail::FrameClock clock_;
    long long last_id_ = 0;
    std::vector<detail::Track> tracks_;
    std::vector<std::ptrdiff_t> track_of_;  // for each of the frame's answers, or -1
};

}  // namespace edgepipe

#endif  // EDGEPIPE_TRACKER_H
