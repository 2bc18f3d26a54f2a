// The custom operators that the process has registered.
#pragma once

#include <new>

#include "base/error.h"
#include "ir/graph.h"
#include "tenon/custom.h"

namespace tenon::ir {

/// Null if there is none.
std::shared_ptr<const CustomOperator> find_operator(const OperatorId& id);

/// "plugin 'Name'", with its version and namespace unless those are the usual ones.
std::string describe(const OperatorId& id);

/// For an error: the other versions and namespaces under which its name is registered.
std::string namesakes_of(const OperatorId& id);

/// Throws, naming them all, if the graph uses operators that are not registered.
void check_operators_are_registered(const Graph& graph);

/// Runs a user's code. Whatever that throws becomes an Error that names the operator.
template <class Work>
decltype(auto) call_operator(const OperatorId& id, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const Exhausted& error) {
    exhausted("{}: {}", describe(id), error.what());
  } catch (const std::exception& error) {
    fail("{}: {}", describe(id), error.what());
  } catch (...) {
    fail("{}: it threw something that is not a std::exception", describe(id));
  }
}

}  // namespace tenon::ir
