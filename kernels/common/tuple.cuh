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

// Members, and not a base for each: NVRTC miscompiles copies of bases that share their padding.
template <class... T> struct Fields {};
template <class Last> struct Fields<Last> {
  Last head;
};
template <class Head, class... Tail> struct Fields<Head, Tail...> {
  Head head;
  Fields<Tail...> tail;
};

template <int kIndex, class Own> __device__ __forceinline__ auto& nth(Own& fields) {
  if constexpr (kIndex == 0) return fields.head;
  else return nth<kIndex - 1>(fields.tail);
}

// Its size is a whole number of the words in which the engines move it.
template <class... T> struct alignas(STATE) alignas(Fields<T...>) Tuple {
  static constexpr int kSize = sizeof...(T);
  template <template <class> class Wrapper> using Of = Tuple<Wrapper<T>...>;

  Fields<T...> fields;

  template <int kIndex> __device__ auto& operator[](Index<kIndex>) { return nth<kIndex>(fields); }
  template <int kIndex> __device__ const auto& operator[](Index<kIndex>) const { return nth<kIndex>(fields); }
};

template <int kIndex, class Own> __device__ auto& field(Own& tuple) { return tuple[Index<kIndex>()]; }
