#include "cuda/tuning/repeats.h"

#include <algorithm>

namespace tenon::cuda {
namespace {

std::size_t word_count(const Launch& launch) {
  return launch.words.size() + launch.descriptors.size();
}

template <class AnyLaunch>
auto& word_at(AnyLaunch& launch, std::size_t position) {
  if (position < launch.words.size()) return launch.words[position];
  return launch.descriptors[position - launch.words.size()].base;
}

}  // namespace

bool Repeat::compare(std::size_t launch, std::size_t position, const Word& first, const Word& own) {
  if (first.tensor.has_value() != own.tensor.has_value()) return false;
  const bool is_fixed = first.slot == Word::no_slot && own.slot == Word::no_slot;
  // Scratch memory and tables are the same for all.
  if (!own.tensor && !is_fixed) return first.slot == own.slot && first.value == own.value;
  if (own.tensor || own.value != first.value)
    changes_.push_back({launch, position, {own.value - first.value, own.slot, own.tensor}});
  return true;
}

std::optional<Repeat> Repeat::between(const Choice& first, const Choice& own) {
  if (own.name != first.name || own.launches.size() != first.launches.size() ||
      own.scratch_blocks != first.scratch_blocks)
    return std::nullopt;
  Repeat repeat;
  for (std::size_t index = 0; index < own.launches.size(); ++index) {
    const Launch &a = first.launches[index], &b = own.launches[index];
    bool is_alike = !a.library_call && !b.library_call && a.shape == b.shape &&
                    a.words.size() == b.words.size() && word_count(a) == word_count(b);
    for (std::size_t i = 0; is_alike && i < word_count(a); ++i)
      is_alike = repeat.compare(index, i, word_at(a, i), word_at(b, i));
    if (!is_alike) return std::nullopt;
    repeat.modules_.push_back(b.module);
  }
  repeat.weights_ = own.uploads;
  return repeat;
}

void Repeat::apply(std::span<Launch> launches, const runtime::MemoryPlan& memory) const {
  for (std::size_t i = 0; i < launches.size(); ++i) launches[i].module = modules_[i];
  for (const auto& [index, position, own] : changes_) {
    Word& word = word_at(launches[index], position);
    const std::uint64_t shift =
        own.tensor ? memory.locate(*own.tensor).offset - memory.locate(word.tensor.value()).offset
                   : own.value;
    word = {word.value + shift, own.slot, own.tensor};
  }
}

Repeats::Outline::Outline(const Choice& first) : weights(first.uploads) {
  for (const Launch& launch : first.launches) {
    modules.push_back(launch.module);
    tensors.reserve(tensors.size() + word_count(launch));
    for (std::size_t i = 0; i < word_count(launch); ++i)
      tensors.push_back(word_at(launch, i).tensor);
  }
}

const Repeats::Kind* Repeats::find(std::size_t kind, const Choice& first) const {
  const Outline outline(first);
  const std::lock_guard lock(mutex_);
  for (auto [entry, end] = by_kind_.equal_range(kind); entry != end; ++entry) {
    if (entry->second.first == outline) return &entry->second.kind;
  }
  return nullptr;
}

void Repeats::learn(std::size_t kind, std::span<const Choice> built) {
  const Choice& first = built.front();
  Entry entry{Outline(first)};
  for (const Choice& own : built.subspan(1)) {
    std::optional<Repeat> repeat = Repeat::between(first, own);
    if (!repeat) return;
    entry.kind.steps.push_back(*std::move(repeat));
    for (const Launch& launch : own.launches) {
      if (std::ranges::count(entry.kind.modules, launch.module) == 0)
        entry.kind.modules.push_back(launch.module);
    }
  }
  const std::lock_guard lock(mutex_);
  by_kind_.emplace(kind, std::move(entry));
}

}  // namespace tenon::cuda
