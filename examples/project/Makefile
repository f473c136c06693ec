hello: hello.cc
	$(CXX) -std=c++20 $< -o $@ $(shell pkg-config --define-prefix --cflags --libs sluice)
