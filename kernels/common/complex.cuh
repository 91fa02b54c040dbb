// Complex numbers, with the arithmetic that a linear scan needs.
#pragma once

#include "common/numeric.cuh"

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;

  Complex() = default;
  __device__ constexpr Complex(Real re, Real im = 0) : re(re), im(im) {}
  template <class Other> __device__ Complex(Complex<Other> other) : re(other.re), im(other.im) {}

  __device__ constexpr Complex operator-() const { return {-re, -im}; }
  __device__ void operator+=(Complex other) { *this = *this + other; }
  __device__ friend Complex operator+(Complex x, Complex y) { return {x.re + y.re, x.im + y.im}; }

  __device__ friend Complex operator*(Complex x, Complex y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
  }

  __device__ friend bool isfinite(Complex z) { return isfinite(z.re) && isfinite(z.im); }

  __device__ friend Complex __ldg(const Complex* address) {
    using Packed = Pack<Complex, 1>;
    return Packed{__ldg(reinterpret_cast<const typename Packed::Bits*>(address))}[0];
  }
};

// The modulus, or up to sqrt(2) times less.
template <class Real> __device__ Real magnitude(Real z) { return fabs(z); }
template <class Real> __device__ Real magnitude(Complex<Real> z) { return fmax(fabs(z.re), fabs(z.im)); }

template <class Real> __device__ Real real_part(Real z) { return z; }
template <class Real> __device__ Real real_part(Complex<Real> z) { return z.re; }

// The real numbers that a `Number` consists of.
template <class Number> using Part = decltype(real_part(Number()));
