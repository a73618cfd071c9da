#include "server/engine/device/roster.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

namespace quern {
namespace {

// A run that has waited for `patience` gets cores for `length`, whoever else wants them.
struct Slice {
  absl::Duration patience, length;
};
constexpr Slice kRequestSlice{absl::Milliseconds(15), absl::Milliseconds(5)};
constexpr Slice kBackgroundSlice{absl::Milliseconds(50), absl::Milliseconds(2)};
constexpr absl::Duration kQuietBeforeIdleWork = absl::Milliseconds(20);

}  // namespace

Roster::Roster(Topology topology)
    : topology_(std::move(topology)),
      cores_(topology_.Cores()),
      largest_team_(topology_.CoresOfLargestNode()),
      largest_domain_(topology_.CoresOfLargestDomain()),
      free_by_domain_(topology_.domains.size()) {}

void Roster::Add(Run& run, absl::Time now) {
  Account(now);
  run.size = 0;
  run.cores_by_domain.assign(free_by_domain_.size(), 0);
  run.held = run.core_time = absl::ZeroDuration();
  run.number_ = next_number_++;
  run.last_served_ = run.slice_end_ = now;
  runs_.push_back(&run);
}

void Roster::Remove(Run& run, absl::Time now) {
  Account(now);
  if (run.level == Priority::kRequest) last_request_end_ = now;
  std::erase(runs_, &run);
}

void Roster::Account(absl::Time now) {
  const absl::Duration passed =
      std::max(now - std::exchange(accounted_, now), absl::ZeroDuration());
  for (Run* run : runs_) {
    if (run->size == 0) continue;
    run->held += passed;
    run->core_time += passed * run->size;
    run->last_served_ = now;
  }
}

int Roster::Wanted(const Run& run) const {
  const bool outlasts_estimate = run.held > 2 * run.expected.work + absl::Milliseconds(1);
  return run.needs_full_team || outlasts_estimate
             ? largest_team_
             : std::min(run.expected.useful_cores, largest_team_);
}

absl::Time Roster::GrantSlices(absl::Time now) {
  const auto slice_of = [](const Run* run) {
    return run->level == Priority::kRequest ? kRequestSlice : kBackgroundSlice;
  };
  const auto due = [&](const Run* run) { return run->last_served_ + slice_of(run).patience; };
  // Half of the cores are always left to those that rank first.
  int seats = std::max(1, cores_ / 2);
  absl::Time review = absl::InfiniteFuture();
  ranked_.clear();
  bool has_met_background = false;
  for (Run* run : runs_) {
    // Background work goes one after another, or each would spoil the other's timings.
    const bool is_next =
        run->level == Priority::kRequest ||
        (run->level == Priority::kBackground && !std::exchange(has_met_background, true));
    if (run->slice_end_ > now) {
      --seats;
      review = std::min(review, run->slice_end_);
    } else if (is_next && run->size == 0) {
      ranked_.push_back(run);
    }
  }
  std::ranges::sort(ranked_, {}, due);
  for (Run* run : ranked_) {
    if (seats-- <= 0) break;
    if (due(run) > now) return std::min(review, due(run));
    run->slice_end_ = now + slice_of(run).length;
    review = std::min(review, run->slice_end_);
  }
  return review;
}

// Runs in their slices come first, then requests from short to long, and then other work.
void Roster::SeatByRank(absl::Time now) {
  ranked_ = runs_;
  std::ranges::sort(ranked_, {}, [&](const Run* run) {
    return std::tuple(run->slice_end_ <= now, run->level,
                      run->level == Priority::kRequest ? run->Length() : absl::ZeroDuration(),
                      run->number_);
  });
  const bool is_quiet = now >= last_request_end_ + kQuietBeforeIdleWork;
  for (size_t i = 0; i < free_by_domain_.size(); ++i)
    free_by_domain_[i] = topology_.domains[i].cores;
  for (Run* run : ranked_) {
    run->size = 0;
    std::ranges::fill(run->cores_by_domain, 0);
  }
  int left = cores_;
  for (Runs rest(ranked_); !rest.empty();) {
    const Run& first = *rest[0];
    const bool in_slice = first.slice_end_ > now;
    const auto ranks_alike = [&](const Run* run) {
      if (in_slice) return run->slice_end_ > now;
      return run->level == Priority::kRequest && run->Length() <= MuchLongerThan(first.Length());
    };
    const Runs peers(rest.begin(), std::find_if_not(rest.begin() + 1, rest.end(), ranks_alike));
    std::ranges::sort(peers, {}, &Run::number_);
    int offered = left;
    if (in_slice && std::ranges::none_of(peers, &Run::needs_full_team))
      offered = std::max(1, cores_ / 2);
    if (first.level == Priority::kIdle && (!is_quiet || rest.size() < ranked_.size())) offered = 0;
    left -= ShareOut(peers, offered);
    SeatAll(peers);
    rest = rest.subspan(peers.size());
  }
}

int Roster::ShareOut(Runs peers, int cores) const {
  int left = cores, most = 0;
  for (Run* run : peers) {
    const int least = run->needs_full_team ? largest_team_ : 1;
    run->target_ = least <= left ? least : 0;
    left -= run->target_;
    if (run->target_ > 0) most = std::max(most, Wanted(*run));
  }
  const auto total_at = [&](int share) {
    int total = 0;
    for (const Run* run : peers)
      total += run->target_ == 0 ? 0 : std::max(run->target_, std::min(share, Wanted(*run)));
    return total;
  };
  int share = 1;
  for (int step = most; step > 0; step /= 2) {
    while (share + step <= most && total_at(share + step) <= cores) share += step;
  }
  const int usable = std::min(cores, total_at(most));
  // Equal teams must fill their nodes and their domains.
  if (share < most) {
    const auto fitted_to = [&](int whole) { return whole / ((whole + share - 1) / share); };
    share = fitted_to(largest_team_);
    share = share > largest_domain_ ? share - share % largest_domain_ : fitted_to(largest_domain_);
  }
  for (Run* run : peers) {
    if (run->target_ > 0) run->target_ = std::max(run->target_, std::min(share, Wanted(*run)));
  }
  return usable;
}

int Roster::Room(const Run& run, int domain) const {
  const Topology::Domain& home = topology_.domains[domain];
  if (run.target_ <= home.cores || free_by_domain_[domain] == 0) return free_by_domain_[domain];
  int room = 0;
  for (size_t i = 0; i < free_by_domain_.size(); ++i)
    room += topology_.domains[i].node == home.node ? free_by_domain_[i] : 0;
  return room;
}

int Roster::EmptiestNeighbour(int domain) const {
  int emptiest = domain;
  for (int i = 0; i < std::ssize(free_by_domain_); ++i) {
    if (topology_.domains[i].node == topology_.domains[domain].node &&
        free_by_domain_[i] > free_by_domain_[emptiest]) {
      emptiest = i;
    }
  }
  return emptiest;
}

void Roster::Give(Run& run, int domain, int cores) {
  run.size += cores;
  run.cores_by_domain[domain] += cores;
  free_by_domain_[domain] -= cores;
}

void Roster::Seat(Run& run, int home) {
  const int size = std::min(run.target_, Room(run, home));
  if (size == 0 || (run.needs_full_team && size < run.target_)) return;
  run.home = home;
  for (int domain = home; run.size < size; domain = EmptiestNeighbour(home))
    Give(run, domain, std::min(size - run.size, free_by_domain_[domain]));
}

void Roster::SeatAll(Runs peers) {
  // A team that must be whole goes first. Then those stay whose data is in some cache already.
  for (const bool must_be_whole : {true, false}) {
    for (const bool may_move : {false, true}) {
      for (Run* run : peers) {
        if (run->target_ == 0 || run->size > 0 || run->needs_full_team != must_be_whole) continue;
        if (!may_move) {
          if (run->home >= 0 && Room(*run, run->home) >= run->target_) Seat(*run, run->home);
          continue;
        }
        const auto appeal = [&](int i) { return std::pair(Room(*run, i), free_by_domain_[i]); };
        Seat(*run, std::ranges::max(std::views::iota(0, static_cast<int>(free_by_domain_.size())),
                                    {}, appeal));
      }
    }
  }
}

// By a core in a domain that it has, or else by an empty domain of which it wants at least half.
bool Roster::Enlarge(Run& run) {
  const int missing = run.size == 0 ? 0 : Wanted(run) - run.size;
  if (missing <= 0) return false;
  for (int i = 0; i < std::ssize(free_by_domain_); ++i) {
    if (run.cores_by_domain[i] == 0 || free_by_domain_[i] == 0) continue;
    Give(run, i, 1);
    return true;
  }
  const int next = EmptiestNeighbour(run.home), cores = topology_.domains[next].cores;
  if (free_by_domain_[next] < cores || 2 * missing < cores) return false;
  Give(run, next, std::min(missing, cores));
  return true;
}

absl::Time Roster::Assign(absl::Time now) {
  Account(now);
  // Slices go by who has been without cores, and are due again by who is without them now.
  GrantSlices(now);
  SeatByRank(now);
  for (bool grew = true; grew;) {
    grew = false;
    for (Run* run : ranked_) grew |= Enlarge(*run);
  }
  absl::Time review = GrantSlices(now);
  const absl::Time quiet = last_request_end_ + kQuietBeforeIdleWork;
  if (quiet > now && std::ranges::count(runs_, Priority::kIdle, &Run::level) != 0)
    review = std::min(review, quiet);
  return review;
}

}  // namespace quern
