// The objects behind the libraries' handles. No handle is given out twice, so
// any use of a destroyed one is seen, and so is one that is left at exit.

#ifndef KERF_TEST_EMULATOR_HANDLES_H
#define KERF_TEST_EMULATOR_HANDLES_H

#include <memory>
#include <typeinfo>

namespace kerf::emulator {

void *addObject(std::shared_ptr<void> object, const std::type_info &type);
std::shared_ptr<void> findObject(const void *handle, const std::type_info &type,
                                 bool remove);

template <typename Object, typename Handle>
std::shared_ptr<Object> create(Handle *handle) {
  auto object = std::make_shared<Object>();
  *handle = static_cast<Handle>(addObject(object, typeid(Object)));
  return object;
}

template <typename Object>
std::shared_ptr<Object> lookUp(const void *handle) {
  return std::static_pointer_cast<Object>(
      findObject(handle, typeid(Object), /*remove=*/false));
}

template <typename Object>
std::shared_ptr<Object> destroy(const void *handle) {
  return std::static_pointer_cast<Object>(
      findObject(handle, typeid(Object), /*remove=*/true));
}

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_HANDLES_H
