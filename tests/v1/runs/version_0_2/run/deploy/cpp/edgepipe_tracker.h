// Following objects from frame to frame. It does what infer.py's Tracker does, step for step; the reasons are there.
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

using Place = std::array<double, 4>;  // a box's centre, and the logarithms of its width and height
constexpr double kJitter[] = {0.14, 0.08, 0.25, 0.1}, kFirstSpeed[] = {2.0, 2.0, 0.25, 0.25};
constexpr double kSpeedChange[] = {0.35, 0.12, 0.07, 0.07}, kWander = 0.08, kBraking = 0.3;
constexpr double kWeakShare = 0.2, kGate = 13, kWeakGate = 9, kLostGate = 4, kTurnGate = 6, kTurnGrowth = 0.3;
constexpr double kRecentSeconds = 0.42, kLostSeconds = 2, kUnconfirmedSeconds = 0.11;
constexpr double kQuickestSeconds = 0.09, kSlowestSeconds = 0.45, kEnoughEvidence = 0.9;
constexpr double kOtherClass = 4, kUnconfirmed = 9, kDoubt = 11, kSameObjectIou = 0.6, kMostLead = 10;
constexpr double kNever = -1e300;

inline double square(double value) { return value * value; }

inline Place place_of(const Answer& a) {
    const double width = std::max(double(a.x2) - a.x1, 1e-6), height = std::max(double(a.y2) - a.y1, 1e-6);
    return {{(double(a.x1) + a.x2) / 2, (double(a.y1) + a.y2) / 2, std::log(width), std::log(height)}};
}

inline double upright_iou(const Answer& a, const Answer& b) {
    const auto area = [](double x1, double y1, double x2, double y2) { return std::max(x2 - x1, 0.0) * std::max(y2 - y1, 0.0); };
    const double shared = area(std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2), std::min(a.y2, b.y2));
    return shared / std::max(area(a.x1, a.y1, a.x2, a.y2) + area(b.x1, b.y1, b.x2, b.y2) - shared, 1e-12);
}

// A Kalman filter with a steady speed for each part of a place.
struct Motion {
    Place place, last, speed{}, variance{}, covariance{}, speed_variance{};

    explicit Motion(const Place& seen) : place(seen), last(seen) {
        for (int n = 0; n < 4; ++n) {
            variance[n] = jitter(n);
            speed_variance[n] = square(kFirstSpeed[n]) * squared_size(n);
        }
    }

    double jitter(int n) const { return square(kJitter[n]) * (n < 2 ? std::exp(2 * place[n + 2]) : 1); }
    double squared_size(int n) const { return n < 2 ? std::exp(place[2] + place[3]) : 1; }
    Place spread() const { return {{variance[0] + jitter(0), variance[1] + jitter(1), variance[2] + jitter(2), variance[3] + jitter(3)}}; }

    void predict(double elapsed) {
        const double braking = square(kBraking) * (square(speed[0]) + square(speed[1]));
        for (int n = 0; n < 4; ++n) {  // the centre comes first, so it sees the size from before
            const double size = squared_size(n), change = (square(kSpeedChange[n]) * size + (n < 2 ? braking : 0)) * elapsed;
            place[n] += speed[n] * elapsed;
            variance[n] += elapsed * (2 * covariance[n] + elapsed * (speed_variance[n] + change / 3) + square(kWander) * size);
            covariance[n] += elapsed * (speed_variance[n] + change / 2);
            speed_variance[n] += change;
        }
    }

    void correct(const Place& seen) {
        const Place both = spread();
        for (int n = 0; n < 4; ++n) {
            const double gain = variance[n] / both[n], speed_gain = covariance[n] / both[n];
            speed[n] += speed_gain * (seen[n] - place[n]);
            place[n] += gain * (seen[n] - place[n]);
            speed_variance[n] -= speed_gain * covariance[n];
            variance[n] *= 1 - gain;
            covariance[n] *= 1 - gain;
        }
        last = seen;
    }
};

// A frame's places, sorted from left to right, so that only a strip around each track is looked at.
struct Places {
    std::vector<Place> all;
    std::vector<size_t> order;

    explicit Places(const std::vector<Answer>& answers) {
        for (const Answer& answer : answers) order.push_back(all.size()), all.push_back(place_of(answer));
        std::sort(order.begin(), order.end(), [this](size_t a, size_t b) { return all[a][0] < all[b][0]; });
    }

    template <class Visit>
    void around(double x, double reach, Visit visit) const {
        auto at = std::lower_bound(order.begin(), order.end(), x - reach, [this](size_t n, double least) { return all[n][0] < least; });
        for (; at != order.end() && all[*at][0] <= x + reach; ++at) visit(*at);
    }

    // Calls visit(index, distance, vagueness) for each place within the gate.
    template <class Visit>
    void fitting(const Motion& motion, double gate, Visit visit) const {
        const Place spread = motion.spread();
        double vagueness = 0;
        for (int n = 0; n < 4; ++n) vagueness += std::log(spread[n] / motion.jitter(n));
        around(motion.place[0], std::sqrt(gate * spread[0]), [&](size_t index) {
            double distance = 0;
            for (int n = 0; n < 4; ++n) distance += square(all[index][n] - motion.place[n]) / spread[n];
            if (distance <= gate) visit(index, distance, vagueness);
        });
    }
};

struct Track {
    Motion motion;
    long long id;  // 0 until it is confirmed
    int label;
    const char* name;
    double lead, evidence, born, seen, origin_x, origin_y;
    bool is_recent, is_matched;
};

}  // namespace detail

class Tracker {
public:
    // A detection with a score from `threshold` is trusted. Weaker ones, down to least_score(), only keep tracks alive.
    explicit Tracker(double threshold = 0.5) : threshold_(threshold) {}
    double least_score() const { return detail::kWeakShare * threshold_; }

    // The frame's confirmed objects. `seconds` is its time on any clock.
    Error update(const std::vector<Answer>& answers, double seconds, std::vector<Tracked>& tracked) {
        tracked.clear();
        if (!(seconds >= now_ && detail::finite(float(seconds)))) return "time must go on";
        for (const Answer& a : answers)
            if (!detail::finite(a.score + a.x1 + a.y1 + a.x2 + a.y2)) return "each object needs a finite score and box";
        const double before = now_;
        const detail::Places places(answers);
        advance(seconds);
        track_of_.assign(answers.size(), -1);
        first_come(match(answers, places));
        recover(answers, places, before);
        for (size_t n = 0; n < answers.size(); ++n) {
            if (track_of_[n] < 0) continue;
            detail::Track& track = tracks_[track_of_[n]];
            track.motion.correct(places.all[n]);
            see(track, answers[n]);
            if (track.id) tracked.push_back(as_tracked(answers[n], n, track));
        }
        for (size_t n = 0; n < answers.size(); ++n)
            if (is_free(answers, n) && !lies_on_another(answers, places, n)) start(answers[n], places.all[n]);
        return nullptr;
    }

private:
    using Pair = std::tuple<bool, double, size_t, size_t>;  // whether it is weak, its cost, the track and the answer

    bool is_free(const std::vector<Answer>& answers, size_t n) const { return track_of_[n] < 0 && answers[n].score >= threshold_; }
    double evidence(const Answer& a) const { return detail::square((a.score - threshold_) / std::max(1 - threshold_, 1e-9)); }

    void advance(double seconds) {
        using namespace detail;
        const auto is_gone = [&](const Track& t) { return seconds - t.seen > kLostSeconds || (!t.id && now_ - t.seen >= kUnconfirmedSeconds); };
        tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), is_gone), tracks_.end());
        for (Track& track : tracks_) {
            track.motion.predict(seconds - now_);
            track.is_recent = now_ - track.seen < kRecentSeconds;
            track.is_matched = false;
        }
        now_ = seconds;
    }

    std::vector<Pair> match(const std::vector<Answer>& answers, const detail::Places& places) const {
        using namespace detail;
        std::vector<Pair> pairs;
        for (size_t row = 0; row < tracks_.size(); ++row) {
            const Track& track = tracks_[row];
            places.fitting(track.motion, track.is_recent ? kGate : kLostGate, [&](size_t n, double distance, double vagueness) {
                const double score = answers[n].score;
                const bool is_weak = score < threshold_;
                if (is_weak && !(score >= least_score() && distance <= kWeakGate && track.id && track.is_recent)) return;
                const double penalty = kOtherClass * (track.label != answers[n].label) + kUnconfirmed * !track.id;
                pairs.emplace_back(is_weak, distance + vagueness + kDoubt * (1 - score) + penalty, row, n);
            });
        }
        return pairs;
    }

    // For an object that suddenly stops, starts or turns.
    void recover(const std::vector<Answer>& answers, const detail::Places& places, double before) {
        using namespace detail;
        const auto anew = [&](size_t row) {
            Motion motion(tracks_[row].motion.last);
            motion.predict(now_ - before);
            return motion;
        };
        std::vector<Pair> pairs;
        for (size_t row = 0; row < tracks_.size() && before < now_; ++row) {
            if (tracks_[row].is_matched || tracks_[row].seen != before || !tracks_[row].id) continue;
            const Place& usual = tracks_[row].motion.place;
            places.fitting(anew(row), kTurnGate, [&](size_t n, double distance, double) {
                const double growth = std::max(std::abs(places.all[n][2] - usual[2]), std::abs(places.all[n][3] - usual[3]));
                if (is_free(answers, n) && growth <= kTurnGrowth) pairs.emplace_back(false, distance, row, n);
            });
        }
        for (size_t row : first_come(pairs)) tracks_[row].motion = anew(row);
    }

    // Takes each pair, the best first, whose track and answer are both still free. Returns those tracks.
    std::vector<size_t> first_come(std::vector<Pair> pairs) {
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

    void see(detail::Track& track, const Answer& answer) {
        using namespace detail;
        track.seen = now_;
        const double lead = track.lead + (track.label == answer.label ? answer.score : -answer.score);
        if (lead < 0) track.label = answer.label, track.name = answer.name;
        track.lead = std::min(std::abs(lead), kMostLead);
        if (track.id) return;
        track.evidence += evidence(answer);
        if (now_ - track.born >= (track.evidence >= kEnoughEvidence ? kQuickestSeconds : kSlowestSeconds)) track.id = ++last_id_;
    }

    static Tracked as_tracked(const Answer& answer, size_t index, const detail::Track& track) {
        Tracked result;
        static_cast<Answer&>(result) = answer;
        result.label = track.label, result.name = track.name;
        result.id = track.id, result.index = index;
        result.origin_x = track.origin_x, result.origin_y = track.origin_y;
        return result;
    }

    bool lies_on_another(const std::vector<Answer>& answers, const detail::Places& places, size_t own) const {
        bool found = false;
        places.around(places.all[own][0], std::exp(places.all[own][2]) / 2, [&](size_t n) {
            const bool is_better = track_of_[n] >= 0 || answers[n].score > answers[own].score || (answers[n].score == answers[own].score && n < own);
            found = found || (is_better && detail::upright_iou(answers[own], answers[n]) > detail::kSameObjectIou);
        });
        return found;
    }

    void start(const Answer& a, const detail::Place& place) {
        tracks_.push_back({detail::Motion(place), 0, a.label, a.name, a.score, evidence(a), now_, now_, place[0], place[1], true, true});
    }

    double threshold_, now_ = detail::kNever;
    long long last_id_ = 0;
    std::vector<detail::Track> tracks_;
    std::vector<std::ptrdiff_t> track_of_;  // for each of the frame's answers, or -1
};

}  // namespace edgepipe

#endif  // EDGEPIPE_TRACKER_H
