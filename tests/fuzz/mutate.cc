#include "sluice/tests/fuzz/mutate.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"

namespace sluice::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// One value in a message.
struct Site {
  const Reflection& reflection() const { return *message->GetReflection(); }
  bool repeated() const { return field->is_repeated(); }
  int count() const { return reflection().FieldSize(*message, field); }

  std::string Text() const {
    return repeated() ? reflection().GetRepeatedString(*message, field, index)
                      : reflection().GetString(*message, field);
  }
  Message& Child() const {
    return repeated()
               ? *reflection().MutableRepeatedMessage(message, field, index)
               : *reflection().MutableMessage(message, field);
  }

  Message* message;
  const FieldDescriptor* field;
  int index = 0;  // In a repeated field; its size for a value to be added.
};

// A few elements stand for a long list of numbers, or they would get nearly
// every change.
std::vector<Site> SitesOf(Message& root, Dice& dice) {
  std::vector<Site> sites;
  std::vector<Message*> pending = {&root};
  while (!pending.empty()) {
    Message* message = pending.back();
    pending.pop_back();
    std::vector<const FieldDescriptor*> fields;
    message->GetReflection()->ListFields(*message, &fields);
    for (const FieldDescriptor* field : fields) {
      Site site = {message, field};
      const bool nests = field->message_type() != nullptr;
      const int count = site.repeated() ? site.count() : 1;
      const bool sampled = !nests && count > 4;
      for (int i = 0; i < (sampled ? 4 : count); ++i) {
        site.index = sampled ? static_cast<int>(dice.Between(0, count - 1)) : i;
        sites.push_back(site);
        if (nests) pending.push_back(&site.Child());
      }
    }
  }
  return sites;
}

#define SLUICE_STORE(Type, ...)                                     \
  (!site.repeated() ? fields.Set##Type(message, field, __VA_ARGS__) \
   : adds ? fields.Add##Type(message, field, __VA_ARGS__)           \
          : fields.SetRepeated##Type(message, field, site.index, __VA_ARGS__))
#define SLUICE_LOAD(Type)                               \
  (!site.repeated() ? fields.Get##Type(*message, field) \
   : adds           ? 1                                 \
                    : fields.GetRepeated##Type(*message, field, site.index))

void StoreAtRandom(const Site& site, std::vector<Site> donors, Dice& dice) {
  const Reflection& fields = site.reflection();
  Message* message = site.message;
  const FieldDescriptor* field = site.field;
  const bool adds = site.repeated() && site.index == site.count();
  // A name is defined in one field and used in another.
  const bool any_field = dice.OneIn(4);
  std::erase_if(donors, [&](const Site& donor) {
    return any_field ? donor.field->type() != field->type() ||
                           donor.field->message_type() != field->message_type()
                     : donor.field != field;
  });
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return SLUICE_STORE(
          Int32, static_cast<int32_t>(WildInteger(dice, SLUICE_LOAD(Int32))));
    case FieldDescriptor::CPPTYPE_INT64:
      return SLUICE_STORE(Int64, WildInteger(dice, SLUICE_LOAD(Int64)));
    case FieldDescriptor::CPPTYPE_UINT32:
      return SLUICE_STORE(UInt32, WildInteger(dice, 1));
    case FieldDescriptor::CPPTYPE_UINT64:
      return SLUICE_STORE(UInt64, WildInteger(dice, 1));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return SLUICE_STORE(Float, static_cast<float>(WildReal(dice)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return SLUICE_STORE(Double, WildReal(dice));
    case FieldDescriptor::CPPTYPE_BOOL:
      return SLUICE_STORE(Bool, dice.OneIn(2));
    case FieldDescriptor::CPPTYPE_ENUM:
      return SLUICE_STORE(
          Enum, field->enum_type()->value(static_cast<int>(
                    dice.Between(0, field->enum_type()->value_count() - 1))));
    case FieldDescriptor::CPPTYPE_STRING:
      return SLUICE_STORE(String, donors.empty() || dice.OneIn(8)
                                      ? ""
                                      : dice.Among(donors).Text());
    case FieldDescriptor::CPPTYPE_MESSAGE:
      Message& child = adds ? *fields.AddMessage(message, field) : site.Child();
      if (!donors.empty()) child.CopyFrom(dice.Among(donors).Child());
  }
}

#undef SLUICE_LOAD
#undef SLUICE_STORE

// A run of characters of one kind, at or after a random place.
std::string_view RandomRun(std::string_view text, bool (*belongs)(char),
                           Dice& dice) {
  const char* begin = std::find_if(
      text.begin() + dice.Between(0, std::ssize(text)), text.end(), belongs);
  const char* end = std::find_if_not(begin, text.end(), belongs);
  while (begin != text.begin() && belongs(begin[-1])) --begin;
  return {begin, end};
}

}  // namespace

int64_t WildInteger(Dice& dice, int64_t near) {
  const uint64_t step = dice.Between(-2, 2);
  switch (dice.Between(0, 7)) {
    case 0:
    case 1:
    case 2:
      return dice.Between(-2, 7);
    case 3:
    case 4:
      return static_cast<int64_t>(near + step);
    case 5:
      return dice.Between(-20, 70);
    default:
      const uint64_t power =
          uint64_t{1} << dice.Among({7, 8, 15, 16, 20, 22, 30, 31, 31, 32, 32,
                                     40, 42, 44, 62, 63, 63});
      return static_cast<int64_t>((dice.OneIn(4) ? -power : power) + step / 2 +
                                  dice.Between(-1, 0));
  }
}

double WildReal(Dice& dice) {
  if (!dice.OneIn(4)) return static_cast<double>(dice.Between(-12, 12)) / 4;
  return dice.Among({-1.0, 1.0}) *
         dice.Among<double>({0, NAN, INFINITY, 1e-42, 1e-9, 0.1, 65504, 0x1p31,
                             0x1p40, 0x1p63, 0x1p64, 3e38});
}

void MutateMessage(Message& message, const Message& donor, Dice& dice) {
  const std::vector<Site> sites = SitesOf(message, dice);
  if (sites.empty()) return;
  // It is only read.
  const std::vector<Site> donors = SitesOf(const_cast<Message&>(donor), dice);
  Site site = dice.Among(sites);
  const Reflection& fields = site.reflection();
  const int64_t kind = dice.Between(0, 9);
  if (kind == 0 && site.repeated()) {
    for (int i = site.index + 1; i < site.count(); ++i) {
      fields.SwapElements(site.message, site.field, i - 1, i);
    }
    fields.RemoveLast(site.message, site.field);
  } else if (kind <= 1) {
    fields.ClearField(site.message, site.field);
  } else if (kind == 2 && site.repeated()) {
    fields.SwapElements(site.message, site.field, site.index,
                        static_cast<int>(dice.Between(0, site.count() - 1)));
  } else {
    if (kind == 3) {
      const auto& type = *site.message->GetDescriptor();
      site.field =
          type.field(static_cast<int>(dice.Between(0, type.field_count() - 1)));
    }
    if (kind <= 4 && site.repeated()) site.index = site.count();
    StoreAtRandom(site, donors, dice);
  }
}

std::string MutateText(std::string_view text, std::string_view donor,
                       Dice& dice) {
  using Kind = bool (*)(char);
  constexpr Kind kDigit = [](char c) { return absl::ascii_isdigit(c); };
  constexpr Kind kWord = [](char c) { return absl::ascii_isalnum(c); };
  constexpr Kind kLine = [](char c) { return c != '\n'; };
  const Kind kind = dice.Among({kDigit, kDigit, kWord, kLine});
  const std::string_view old = RandomRun(text, kind, dice);
  const std::string fresh = kind == kDigit
                                ? absl::StrCat(WildInteger(dice, 1))
                                : std::string(RandomRun(donor, kind, dice));
  const size_t at = old.begin() - text.begin();
  return absl::StrCat(text.substr(0, at), fresh,
                      kind == kLine && dice.OneIn(2) ? "\n" : "",
                      text.substr(at + (dice.OneIn(4) ? 0 : old.size())));
}

}  // namespace sluice::fuzz
