#include "sluice/tests/tools/browser.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/log/check.h"
#include "gtest/gtest.h"

namespace sluice {

using nlohmann::json;

std::unique_ptr<Browser> Browser::Start() {
  std::unique_ptr<Browser> browser(new Browser);
  browser->profile_ = testing::TempDir() + "/chromium-XXXXXX";
  PCHECK(mkdtemp(browser->profile_.data()) != nullptr);
  std::vector<std::string> words = {
      "chromium", "--headless", "--remote-debugging-pipe", "--disable-gpu",
      "--window-size=1400,1000", "--force-prefers-reduced-motion",
      "--user-data-dir=" + browser->profile_,
      // Containers run as root, where the sandbox refuses to start.
      "--no-sandbox", "--disable-dev-shm-usage",
      // The browser itself must not go online either.
      "--disable-background-networking", "--disable-component-update",
      "--host-resolver-rules=MAP * ~NOTFOUND", "--no-first-run",
      "--log-level=3"};
  std::vector<char*> arguments(words.size() + 1);
  for (int i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  // It reads commands from descriptor 3, and replies on 4.
  int commands[2];
  int replies[2];
  PCHECK(pipe2(commands, O_CLOEXEC) == 0 && pipe2(replies, O_CLOEXEC) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, commands[0], 3);
  posix_spawn_file_actions_adddup2(&actions, replies[1], 4);
  const int error = posix_spawnp(&browser->process_, arguments[0], &actions,
                                 nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(commands[0]);
  close(replies[1]);
  browser->commands_ = commands[1];
  browser->replies_ = replies[0];
  if (error == ENOENT) return nullptr;
  CHECK_EQ(error, 0);

  json tab = browser->Call("Target.createTarget", {{"url", "about:blank"}});
  tab["flatten"] = true;
  browser->session_ = browser->Call("Target.attachToTarget", tab)["sessionId"];
  for (const char* domain : {"Page", "Runtime", "Log", "Network"}) {
    browser->Call(std::string(domain) + ".enable");
  }
  browser->Call("Emulation.setFocusEmulationEnabled", {{"enabled", true}});
  return browser;
}

// Closing the pipes ends it.
Browser::~Browser() {
  close(commands_);
  close(replies_);
  if (process_ > 0) waitpid(process_, nullptr, 0);
  std::error_code ignored;
  std::filesystem::remove_all(profile_, ignored);
}

json Browser::Receive() {
  constexpr int kPatienceMs = 120'000;
  while (unread_.find('\0') == std::string::npos) {
    pollfd ready = {replies_, POLLIN};
    CHECK_EQ(poll(&ready, 1, kPatienceMs), 1) << "Chromium does not answer";
    char chunk[1 << 16];
    const ssize_t size = read(replies_, chunk, sizeof(chunk));
    CHECK_GT(size, 0) << "Chromium has ended";
    unread_.append(chunk, size);
  }
  const size_t end = unread_.find('\0');
  json message = json::parse(unread_.substr(0, end));
  unread_.erase(0, end + 1);

  const std::string event = message.value("method", "");
  loaded_ |= event == "Page.loadEventFired";
  if (event == "Runtime.exceptionThrown" || event == "Log.entryAdded" ||
      event == "Runtime.consoleAPICalled" ||
      (event == "Network.requestWillBeSent" && ++requests_ > 1)) {
    faults_.push_back(message.dump());
  }
  return message;
}

json Browser::Call(std::string_view method, const json& parameters) {
  json command = {
      {"id", ++last_id_}, {"method", method}, {"params", parameters}};
  if (!session_.empty()) command["sessionId"] = session_;
  const std::string text = command.dump() + '\0';
  PCHECK(write(commands_, text.data(), text.size()) == std::ssize(text));
  json reply = Receive();
  while (reply.value("id", 0) != last_id_) reply = Receive();
  EXPECT_FALSE(reply.contains("error")) << command << reply;
  return reply["result"];
}

void Browser::Open(const std::string& path) {
  loaded_ = false;
  requests_ = 0;
  faults_.clear();
  Call("Page.navigate", {{"url", "file://" + path}});
  while (!loaded_) Receive();
}

json Browser::Evaluate(std::string_view expression) {
  json reply = Call("Runtime.evaluate", {{"expression", expression},
                                         {"returnByValue", true},
                                         {"awaitPromise", true}});
  EXPECT_FALSE(reply.contains("exceptionDetails")) << expression << reply;
  return reply["result"]["value"];
}

void Browser::Mouse(std::string_view type, const json& point, json parameters) {
  ASSERT_TRUE(point.is_array());
  parameters.update({{"type", type}, {"x", point[0]}, {"y", point[1]}});
  Call("Input.dispatchMouseEvent", parameters);
}

void Browser::Click(std::string_view point, int times) {
  const json at = Evaluate(point);
  Mouse("mouseMoved", at, json::object());
  for (int count = 1; count <= times; ++count) {
    for (const char* type : {"mousePressed", "mouseReleased"}) {
      Mouse(type, at, {{"button", "left"}, {"clickCount", count}});
    }
  }
}

void Browser::Wheel(std::string_view point, int distance, bool control) {
  Mouse("mouseWheel", Evaluate(point),
        {{"deltaX", 0}, {"deltaY", distance}, {"modifiers", control ? 2 : 0}});
  // Wheel events reach a page with its next frame.
  Evaluate(
      "new Promise((done) => "
      "requestAnimationFrame(() => requestAnimationFrame(done)))");
}

void Browser::Drag(std::string_view point, int dx, int dy) {
  const json from = Evaluate(point);
  const json to = {from.at(0).get<double>() + dx,
                   from.at(1).get<double>() + dy};
  Mouse("mousePressed", from, {{"button", "left"}, {"clickCount", 1}});
  Mouse("mouseMoved", to, {{"button", "left"}, {"buttons", 1}});
  Mouse("mouseReleased", to, {{"button", "left"}, {"clickCount", 1}});
}

void Browser::Press(std::string_view key) {
  for (const char* type : {"keyDown", "keyUp"}) {
    Call("Input.dispatchKeyEvent", {{"type", type}, {"key", key}});
  }
}

void Browser::Type(std::string_view text) {
  Call("Input.insertText", {{"text", text}});
}

}  // namespace sluice
