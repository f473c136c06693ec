// A headless Chromium with one tab, driven by the DevTools protocol over pipes.
// Clicks and keys are the browser's own input events, not calls into the page.

#ifndef SLUICE_TESTS_TOOLS_BROWSER_H_
#define SLUICE_TESTS_TOOLS_BROWSER_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json.hpp"

namespace sluice {

class Browser {
 public:
  // Null if there is no `chromium` on the path.
  static std::unique_ptr<Browser> Start();
  ~Browser();

  // Returns once the page has loaded.
  void Open(const std::string& path);

  // The value of a JavaScript expression. An exception fails the test.
  nlohmann::json Evaluate(std::string_view expression);

  // `point` is an expression for [x, y] in the window.
  void Click(std::string_view point, int times = 1);
  void Wheel(std::string_view point, int distance, bool control = false);
  void Drag(std::string_view point, int dx, int dy);
  void Press(std::string_view key);
  void Type(std::string_view text);

  // Since Open: console messages, exceptions, and requests but the page's own.
  const std::vector<std::string>& faults() const { return faults_; }

 private:
  Browser() = default;

  nlohmann::json Call(
      std::string_view method,
      const nlohmann::json& parameters = nlohmann::json::object());
  void Mouse(std::string_view type, const nlohmann::json& point,
             nlohmann::json parameters);
  // The next message, after taking note of it if it is an event.
  nlohmann::json Receive();

  pid_t process_ = 0;
  int commands_ = -1;
  int replies_ = -1;
  std::string profile_;
  std::string session_;
  std::string unread_;
  int last_id_ = 0;
  bool loaded_ = false;
  int requests_ = 0;
  std::vector<std::string> faults_;
};

}  // namespace sluice

#endif  // SLUICE_TESTS_TOOLS_BROWSER_H_
