// The optimizers' formulas, with the arithmetic of their rules. `updates.py` gives the order of each one's numbers.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// Some consecutive elements of a parameter and of its state.
struct Stretch {
  const Update& update;
  Index first, count;
  const float* grad;  // null for the rows that a sparse gradient lacks

  bool has(int number) const { return update.numbers[number]; }
  float operator[](int number) const { return has(number) ? *update.numbers[number] : 0; }

  // Calls `formula(gradient, tensors)` on vectors, and stores what it leaves in the first `kTensors` of the state.
  template <int kTensors, class Formula>
  JAXEXEC_INLINE void each(const Formula& formula) const {
    float* state[kTensors];
    JAXEXEC_UNROLL for (int i = 0; i < kTensors; ++i) state[i] = update.state[i] + first;
    for_vectors(count, [&, from = grad](Index at, int lanes) JAXEXEC_LAMBDA {
      Vec tensors[kTensors];
      JAXEXEC_UNROLL for (int i = 0; i < kTensors; ++i) tensors[i] = load(state[i] + at, lanes);
      formula(from ? load(from + at, lanes) : Vec{}, tensors);
      JAXEXEC_UNROLL for (int i = 0; i < kTensors; ++i) store(state[i] + at, tensors[i], lanes);
    });
  }
};

inline void sgd(const Stretch& s) {
  s.each<1>([rate = s[0]](Vec g, Vec* t) JAXEXEC_LAMBDA { t[0] -= rate * g; });
}

inline void momentum(const Stretch& s) {
  const float rate = s[0], mu = s[1], decay = s[3], rescale = s[s.update.is_sparse() ? 5 : 4];
  const bool nesterov = s[2], decays = s.has(3);
  s.each<2>([=](Vec g, Vec* t) JAXEXEC_LAMBDA {
    g = decays ? g * rescale + decay * t[0] : g * rescale;
    t[1] = t[1] * mu + g;
    t[0] -= rate * (nesterov ? g + t[1] * mu : t[1]);
  });
}

inline void adam(const Stretch& s) {
  const bool is_sparse = s.update.is_sparse(), is_ahead = is_sparse && s.update.powers[0];
  const float rate = s[0] * s[6], beta1 = s[1], beta2 = s[2], decay = rate * s[7];
  const float power1 = is_ahead ? s[4] * beta1 : s[4], power2 = is_ahead ? s[5] * beta2 : s[5];
  const float correction = std::sqrt(1 - power2), size = rate * correction / (1 - power1);
  const float floor = s.grad ? s[3] * correction : s[3];
  const bool decays_apart = s.has(7) && is_sparse && s[8], decays = s.has(7) && !decays_apart;
  if (decays_apart) {
    s.each<1>([=](Vec, Vec* t) JAXEXEC_LAMBDA { t[0] *= 1 - decay; });
    if (!s.grad) return;
  }
  const auto step = [=](Vec g, Vec* t, bool amsgrad) JAXEXEC_LAMBDA {
    t[1] = beta1 * t[1] + (1 - beta1) * g;
    t[2] = beta2 * t[2] + (1 - beta2) * g * g;
    if (amsgrad) t[3] = maximum(t[3], t[2]);
    t[0] = (decays ? t[0] - decay * t[0] : t[0]) - size * (t[1] / (sqrt(t[amsgrad ? 3 : 2]) + floor));
  };
  if (s.update.state[3]) return s.each<4>([=](Vec g, Vec* t) JAXEXEC_LAMBDA { step(g, t, true); });
  s.each<3>([=](Vec g, Vec* t) JAXEXEC_LAMBDA { step(g, t, false); });
}

inline void adamax(const Stretch& s) {
  const float beta1 = s[1], beta2 = s[2], epsilon = s[3], size = s[0] / (1 - s[4]);
  s.each<3>([=](Vec g, Vec* t) JAXEXEC_LAMBDA {
    t[1] = beta1 * t[1] + (1 - beta1) * g;
    t[2] = maximum(g < 0 ? -g : g, beta2 * t[2] + epsilon);
    t[0] -= size * (t[1] / t[2]);
  });
}

inline void adagrad(const Stretch& s) {
  s.each<2>([rate = s[0], epsilon = s[1]](Vec g, Vec* t) JAXEXEC_LAMBDA {
    t[1] += g * g;
    t[0] -= rate * g / (sqrt(t[1]) + epsilon);
  });
}

inline void adadelta(const Stretch& s) {
  s.each<3>([rate = s[0], rho = s[1], epsilon = s[2]](Vec g, Vec* t) JAXEXEC_LAMBDA {
    t[1] = rho * t[1] + (1 - rho) * g * g;
    const Vec step = sqrt(t[2] + epsilon) / sqrt(t[1] + epsilon) * g;
    t[0] -= rate * step;
    t[2] = rho * t[2] + (1 - rho) * step * step;
  });
}

inline void rmsprop(const Stretch& s) {
  const float rate = s[0], decay = s[1], epsilon = s[2], mu = s[3];
  const auto step = [=](Vec g, Vec* t, bool centered) JAXEXEC_LAMBDA {
    t[2] = decay * t[2] + (1 - decay) * g * g;
    if (centered) t[3] = decay * t[3] + (1 - decay) * g;
    t[1] = mu * t[1] + rate * g / sqrt((centered ? t[2] - t[3] * t[3] : t[2]) + epsilon);
    t[0] -= t[1];
  };
  if (s.update.state[3]) return s.each<4>([=](Vec g, Vec* t) JAXEXEC_LAMBDA { step(g, t, true); });
  s.each<3>([=](Vec g, Vec* t) JAXEXEC_LAMBDA { step(g, t, false); });
}

inline void average(const Stretch& s) {
  s.each<1>([own = s[0], other = s[1]](Vec g, Vec* t) JAXEXEC_LAMBDA { t[0] = t[0] * own + g * other; });
}

inline auto lamb_step(const Stretch& s) {
  return [epsilon = s[3], share1 = 1 - s[4], share2 = 1 - s[5], decay = s[6]](const Vec* t)
             JAXEXEC_LAMBDA { return t[1] / share1 / (sqrt(t[2] / share2) + epsilon) + decay * t[0]; };
}

inline void lamb_moments(const Stretch& s) {
  const float beta1 = s[1], beta2 = s[2];
  const auto step_of = lamb_step(s);
  Vec params = {}, steps = {};
  for_vectors(s.count, [&](Index at, int lanes) JAXEXEC_LAMBDA {
    Vec t[3];
    JAXEXEC_UNROLL for (int i = 0; i < 3; ++i) t[i] = load(s.update.state[i] + s.first + at, lanes);
    const Vec g = load(s.grad + at, lanes);
    store(s.update.state[1] + s.first + at, t[1] = beta1 * t[1] + (1 - beta1) * g, lanes);
    store(s.update.state[2] + s.first + at, t[2] = beta2 * t[2] + (1 - beta2) * g * g, lanes);
    Vec step = step_of(t);
    for (int lane = lanes; lane < kLanes; ++lane) step[lane] = 0;  // which may be 0 / 0
    params += t[0] * t[0];
    steps += step * step;
  });
  s.update.squares[0] = sum_of(params);
  s.update.squares[1] = sum_of(steps);
}

// It follows `lamb_moments`. Its last number is the trust ratio.
inline void lamb(const Stretch& s) {
  const float rate = s[0], trust = s[8];
  const auto step_of = lamb_step(s);
  float *const param = s.update.state[0] + s.first, *const first = s.update.state[1] + s.first,
               *const second = s.update.state[2] + s.first;
  for_vectors(s.count, [&](Index at, int lanes) JAXEXEC_LAMBDA {
    const Vec t[] = {load(param + at, lanes), load(first + at, lanes), load(second + at, lanes)};
    store(param + at, t[0] - rate * (step_of(t) * trust), lanes);
  });
}

inline void update_stretch(const Update& update, Index first, Index count, const float* grad) {
  constexpr void (*kFormulas[])(const Stretch&) = {sgd,      momentum, adam,    adamax, adagrad,
                                                   adadelta, rmsprop,  average, lamb,   lamb_moments};
  kFormulas[int(update.formula)]({update, first, count, grad});
}

[[maybe_unused]] const bool optimizers_declared = (isa.update = update_stretch);

}  // namespace jaxexec::JAXEXEC_ISA
