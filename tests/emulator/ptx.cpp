#include "ptx.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstring>
#include <deque>
#include <utility>

namespace emulator {
namespace {

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }
Word round_up(Word value, Word step) { return (value + step - 1) / step * step; }

std::size_t token_length(std::string_view text) {
  if (text[0] == '"') return text.find('"', 1) + 1;
  std::size_t length = 0;
  while (length < text.size()) {
    const char letter = text[length];
    if (text.substr(length, 2) == "::")
      length += 2;
    else if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || std::strchr("_$%.", letter))
      ++length;
    else
      break;
  }
  return std::max<std::size_t>(length, 1);
}

std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty() && text[0] != '\0') {
    std::size_t length = 1;
    if (text.starts_with("//"))
      length = std::min(text.find('\n'), text.size());
    else if (std::isspace(static_cast<unsigned char>(text[0])) == 0)
      tokens.push_back(text.substr(0, length = token_length(text)));
    text.remove_prefix(length);
  }
  return tokens;
}

std::vector<std::string> split_at_dots(std::string_view text) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::size_t dot = std::min(text.find('.'), text.size());
    if (dot > 0) parts.emplace_back(text.substr(0, dot));
    text.remove_prefix(std::min(dot + 1, text.size()));
  }
  return parts;
}

Word to_number(std::string_view token) {
  const std::string text(token);
  if (text.size() > 2 && text[0] == '0' && std::strchr("fFdD", text[1]))
    return std::stoull(text.substr(2), nullptr, 16);
  if (text.find('.') != std::string::npos) return std::bit_cast<std::uint32_t>(std::stof(text));
  return std::stoull(text, nullptr, 0);
}

struct Symbol {
  enum Kind { reg, address, dynamic_shared, labels } kind = reg;
  Word value = 0;
  Word bytes = 0;
  std::vector<std::string> targets = {};
};

struct Scope {
  Scope* outer = nullptr;
  /// A range of registers, `%r<9>`, is under "%r<".
  std::map<std::string, Symbol> symbols = {};
};

struct Function {
  std::vector<Symbol> results;
  std::vector<Symbol> parameters;
};

/// A statement whose names may be defined further on.
struct Draft {
  Scope* scope;
  std::vector<std::string> guard;
  std::string opcode;
  std::vector<std::vector<std::string>> operands;
};

class Reader {
 public:
  explicit Reader(std::string_view text) : tokens_(tokenize(text)) {}

  Ptx read() {
    ptx_.memory.emplace_back(most_parameter_bytes + 128);
    while (at_ < tokens_.size()) read_top_level();
    ptx_.dynamic_shared_address = round_up(shared_end_, dynamic_alignment_);
    for (const Draft& draft : drafts_) ptx_.statements.push_back(resolve(draft));
    return std::move(ptx_);
  }

 private:
  std::string_view peek(std::size_t ahead = 0) const { return tokens_.at(at_ + ahead); }
  std::string take() { return std::string(tokens_.at(at_++)); }
  bool accept(std::string_view token) {
    if (peek() != token) return false;
    ++at_;
    return true;
  }
  void skip_past(std::string_view token) {
    while (take() != token) {
    }
  }
  void enter_scope() { scope_ = &scopes_.emplace_back(Scope{scope_}); }
  void add(std::string opcode, std::vector<std::vector<std::string>> operands) {
    drafts_.push_back({scope_, guard_, std::move(opcode), std::move(operands)});
  }
  static std::vector<std::string> number(Word value) { return {std::to_string(value)}; }

  void read_top_level() {
    if (accept(".version") || accept(".target") || accept(".address_size")) {
      take();
    } else if (accept(".entry") || accept(".func")) {
      read_function(tokens_[at_ - 1] == ".entry");
    } else if (!accept(".visible") && !accept(".weak") && !accept(".extern")) {
      read_declaration(false);
    }
  }

  std::vector<Symbol> read_parameters(bool of_kernel) {
    std::vector<Symbol> parameters;
    if (!accept("(")) return parameters;
    while (!accept(")")) {
      parameters.push_back(read_variable(read_attributes(), of_kernel));
      accept(",");
    }
    return parameters;
  }

  void read_function(bool is_kernel) {
    Scope& top = *scope_;
    enter_scope();
    std::vector<Symbol> results = read_parameters(false);
    function_ = take();
    // A declaration and its definition share their parameters' places.
    const auto [known, is_new] = functions_.try_emplace(function_);
    const Function declared{std::move(results), read_parameters(is_kernel)};
    if (is_new) known->second = declared;
    for (auto& [name, symbol] : scope_->symbols) {
      if (!is_new) symbol.value -= start_of(declared) - start_of(known->second);
    }
    while (peek() != "{" && peek() != ";") {
      if (take() == ".maxntid") ptx_.most_threads = to_number(take());
    }
    top.symbols.try_emplace(function_ + " return", Symbol{Symbol::reg, Word(ptx_.registers++)});
    top.symbols[function_] = {Symbol::address, drafts_.size()};
    if (is_kernel) ptx_.entry = drafts_.size();
    is_kernel_ = is_kernel;
    if (!accept(";")) {
      read_statement();
      add("exit", {});
    }
    scope_ = &top;
  }

  static Word start_of(const Function& function) {
    return (function.results.empty() ? function.parameters : function.results).front().value;
  }

  struct Attributes {
    std::string space;
    Word element_bytes = 1;
    Word alignment = 1;
  };

  Attributes read_attributes() {
    Attributes attributes;
    while (peek().starts_with('.')) {
      for (const std::string& word : split_at_dots(take())) {
        if (word == "align")
          attributes.alignment = to_number(take());
        else if (is_digit(word.back()) && std::strchr("bsuf", word[0]))
          attributes.element_bytes = to_number(word.substr(word.find_first_of("1368"))) / 8;
        else if (attributes.space.empty())
          attributes.space = word;
      }
    }
    attributes.alignment = std::max(attributes.alignment, attributes.element_bytes);
    return attributes;
  }

  Symbol read_variable(const Attributes& attributes, bool is_kernel_parameter) {
    std::string name = take();
    Symbol symbol{Symbol::address, 0, attributes.element_bytes};
    if (accept("<")) name += "<", skip_past(">");
    while (accept("[")) symbol.bytes *= peek() == "]" ? 0 : to_number(take()), take();
    const auto place = [&](Word& end, Word alignment) {
      symbol.value = round_up(end, alignment);
      end = symbol.value + symbol.bytes;
    };
    if (attributes.space == "reg") {
      symbol = {Symbol::reg, Word(name.ends_with('<') ? 0 : ptx_.registers++)};
    } else if (attributes.space == "shared" && symbol.bytes == 0) {
      symbol.kind = Symbol::dynamic_shared;
      dynamic_alignment_ = std::max(dynamic_alignment_, attributes.alignment);
    } else if (attributes.space == "shared") {
      place(shared_end_, attributes.alignment);
    } else if (is_kernel_parameter) {
      place(parameters_end_, attributes.alignment);
      if (parameters_end_ > most_parameter_bytes) fail("the kernel has too many parameters");
      char* const start = aligned(ptx_.memory.front()) + symbol.value;
      ptx_.parameters.push_back({start, symbol.bytes});
      symbol.value = reinterpret_cast<Word>(start);
    } else if (attributes.space == "local" || attributes.space == "param") {
      place(ptx_.local_bytes, std::max<Word>(attributes.alignment, 16));
      if (attributes.space == "param") symbol.value += local_window;
    } else {
      symbol.value = read_initial_values(symbol.bytes, attributes.element_bytes);
    }
    return scope_->symbols[name] = symbol;
  }

  static char* aligned(std::vector<char>& block) {
    return block.data() + -reinterpret_cast<Word>(block.data()) % 128;
  }

  Word read_initial_values(Word bytes, Word element_bytes) {
    char* const start = aligned(ptx_.memory.emplace_back(bytes + 128));
    char* next = start;
    for (bool has_values = accept("="); has_values && peek() != ";";) {
      if (accept("{") || accept("}") || accept(",")) continue;
      const Word value = accept("-") ? -to_number(take()) : to_number(take());
      std::memcpy(next, &value, element_bytes);
      next += element_bytes;
    }
    return reinterpret_cast<Word>(start);
  }

  void read_declaration(bool in_function) {
    if (!peek().starts_with('.'))
      fail("cannot read '{}' in {}", peek(), in_function ? function_ : "PTX");
    if (peek() == ".pragma") return skip_past(";");
    const Attributes attributes = read_attributes();
    do read_variable(attributes, false);
    while (take() == ",");
  }

  void read_label() {
    Symbol& label = scope_->symbols[take()];
    take();
    label = {Symbol::address, drafts_.size()};
    if (!accept(".branchtargets")) return;
    label.kind = Symbol::labels;
    do label.targets.push_back(take());
    while (take() == ",");
  }

  void read_statement() {
    if (accept("{")) {
      enter_scope();
      while (!accept("}")) read_statement();
      scope_ = scope_->outer;
    } else if (peek().starts_with('.')) {
      read_declaration(true);
    } else if (peek(1) == ":") {
      read_label();
    } else if (!accept(";")) {
      read_instruction();
    }
  }

  void read_instruction() {
    if (accept("@")) {
      if (accept("!")) guard_.emplace_back("!");
      guard_.push_back(take());
    }
    std::string opcode = take();
    while (peek().starts_with('.')) opcode += take();
    std::vector<std::vector<std::string>> operands;
    for (int depth = 0; !accept(";");) {
      const std::string token = take();
      if (operands.empty() || (token == "," && depth == 0)) operands.emplace_back();
      depth += (token == "{" || token == "[" || token == "(") -
               (token == "}" || token == "]" || token == ")");
      if (token != "," && token != "(" && token != ")") operands.back().push_back(token);
    }
    if (opcode.starts_with("call"))
      add_call(operands);
    else if (opcode.starts_with("ret"))
      is_kernel_ ? add("exit", {}) : add("bra", {{function_ + " return"}});
    else
      add(opcode, std::move(operands));
    guard_.clear();
  }

  /// A call becomes copies of its arguments, a branch, and copies of its results.
  void add_call(const std::vector<std::vector<std::string>>& operands) {
    const std::size_t callee = functions_.contains(operands[0].at(0)) ? 0 : 1;
    const std::string& name = operands[callee].at(0);
    const Function& function = functions_.at(name);
    for (std::size_t i = 0; i < function.parameters.size(); ++i) {
      const Symbol& to = function.parameters[i];
      add("pass", {number(to.value), {operands.at(callee + 1).at(i)}, number(to.bytes)});
    }
    add("mov.u32", {{name + " return"}, number(drafts_.size() + 2)});
    add("bra", {{name}});
    for (const Symbol& from : function.results)
      add("pass", {operands[0], number(from.value), number(from.bytes)});
  }

  int constant(Word value) {
    const auto [entry, is_new] = ptx_.constants.try_emplace(value, ptx_.registers);
    ptx_.registers += is_new;
    return entry->second;
  }

  const Symbol* find(Scope* scope, const std::string& name) {
    const std::string range = name.substr(0, name.find_last_not_of("0123456789") + 1) + "<";
    for (; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end())
        return &found->second;
      if (is_digit(name.back()) && scope->symbols.contains(range))
        return &(scope->symbols[name] = {Symbol::reg, Word(ptx_.registers++)});
    }
    return nullptr;
  }

  void add_name(Scope* scope, const std::string& name, Operand& operand) {
    const Symbol* symbol = find(scope, name);
    if (symbol == nullptr) {
      const auto [entry, is_new] = ptx_.special.try_emplace(name, ptx_.registers);
      ptx_.registers += is_new;
      operand.registers.push_back(entry->second);
    } else if (symbol->kind == Symbol::labels) {
      for (const std::string& target : symbol->targets) add_name(scope, target, operand);
    } else if (symbol->kind == Symbol::reg) {
      operand.registers.push_back(static_cast<int>(symbol->value));
    } else {
      const bool is_dynamic = symbol->kind == Symbol::dynamic_shared;
      operand.registers.push_back(
          constant(is_dynamic ? ptx_.dynamic_shared_address : symbol->value));
    }
  }

  Operand resolve(Scope* scope, const std::vector<std::string>& tokens) {
    Operand operand;
    bool is_offset = false;
    Word sign = 1;
    for (const std::string& token : tokens) {
      if (token == "+") {
        is_offset = true;
      } else if (token == "-") {
        sign = -sign;
      } else if (is_digit(token[0])) {
        const Word value = std::exchange(sign, 1) * to_number(token);
        if (std::exchange(is_offset, false))
          operand.offset += static_cast<std::int64_t>(value);
        else
          operand.registers.push_back(constant(value));
      } else if (token.size() > 1 || !std::strchr("{}[]|!", token[0])) {
        add_name(scope, token, operand);
      }
      operand.is_negated |= token == "!";
      operand.is_vector |= token == "{";
    }
    return operand;
  }

  Statement resolve(const Draft& draft) {
    Statement statement{
        split_at_dots(draft.opcode), {}, resolve(draft.scope, draft.guard), draft.opcode};
    for (const std::vector<std::string>& tokens : draft.operands) {
      statement.operands.push_back(resolve(draft.scope, tokens));
      statement.text += ' ';
      for (const std::string& token : tokens) statement.text += token;
    }
    return statement;
  }

  std::vector<std::string_view> tokens_;
  std::size_t at_ = 0;
  Ptx ptx_;
  std::deque<Scope> scopes_{1};
  Scope* scope_ = &scopes_.front();
  std::map<std::string, Function> functions_;
  std::vector<Draft> drafts_;
  std::vector<std::string> guard_;
  std::string function_;
  bool is_kernel_ = false;
  Word shared_end_ = first_shared_address;
  Word parameters_end_ = 0;
  Word dynamic_alignment_ = 16;
};

}  // namespace

bool Statement::has(std::string_view modifier) const {
  return std::find(opcode.begin() + 1, opcode.end(), modifier) != opcode.end();
}

std::vector<std::string> Statement::types() const {
  std::vector<std::string> found;
  std::copy_if(opcode.begin() + 1, opcode.end(), std::back_inserter(found), [](const auto& word) {
    return word == "pred" || word.starts_with("bf16") || word == "tf32" ||
           (word.size() > 1 && std::strchr("bsufe", word[0]) && is_digit(word[1]));
  });
  return found;
}

Ptx read_ptx(std::string_view text) { return Reader(text).read(); }

std::string with_one_kernel(std::string text, const std::string& name) {
  const std::string mark = ".visible .entry ";
  for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) {
    std::size_t end = text.find('{', at) + 1;
    for (int depth = 1; depth > 0; ++end) depth += (text.at(end) == '{') - (text[end] == '}');
    if (std::string_view(text).substr(at).starts_with(mark + name + "("))
      at = end;
    else
      text.erase(at, end - at);
  }
  return text;
}

}  // namespace emulator
