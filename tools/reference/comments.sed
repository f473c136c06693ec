# Marks a header's plain comments as Doxygen's.
s#\s*// *(namespace|NOLINT|IWYU|SLUICE_).*##
1s#^//#/// \\file\n///#
t
# Markdown takes a deeper indentation for code.
s#^(\s*)//   #\1///     #
t
s#^(\s*)//#\1///#
t
s#([^/ ]\s+)// #\1///< #
