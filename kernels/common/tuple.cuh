// Lists of values of different types. NVRTC's wheel has no standard library.
#pragma once

template <int kValue> struct Index {
  static constexpr int value = kValue;
};

// Runs `body(Index<0>()) ... body(Index<kCount - 1>())`.
template <int kCount, class Body> __device__ __forceinline__ void each_index(Body body) {
  if constexpr (kCount > 0) {
    each_index<kCount - 1>(body);
    body(Index<kCount - 1>());
  }
}

template <int kIndex, class T> struct Field {
  T value;
};

template <int kIndex, class T> __device__ T& field(Field<kIndex, T>& own) { return own.value; }
template <int kIndex, class T> __device__ const T& field(const Field<kIndex, T>& own) { return own.value; }

template <int kFirst, class... T> struct Fields {};
template <int kFirst, class Head, class... Tail>
struct Fields<kFirst, Head, Tail...> : Field<kFirst, Head>, Fields<kFirst + 1, Tail...> {};

// Its size is a whole number of the words in which the engines move it.
template <class... T> struct alignas(STATE) alignas(Fields<0, T...>) Tuple : Fields<0, T...> {
  static constexpr int kSize = sizeof...(T);
  template <template <class> class Wrapper> using Of = Tuple<Wrapper<T>...>;

  template <int kIndex> __device__ auto& operator[](Index<kIndex>) { return field<kIndex>(*this); }
  template <int kIndex> __device__ const auto& operator[](Index<kIndex>) const { return field<kIndex>(*this); }
};
