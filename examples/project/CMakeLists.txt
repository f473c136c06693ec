cmake_minimum_required(VERSION 3.16)
project(Hello CXX)

find_package(Sluice 0.1 REQUIRED)
add_executable(hello hello.cc)
target_link_libraries(hello PRIVATE Sluice::sluice)
