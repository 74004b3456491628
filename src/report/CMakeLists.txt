# Joins the files of page/ into one text, which report_page.h holds in two halves.
function(read_page variable)
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ page/${file} content)
    string(APPEND text "${content}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
  endforeach()
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

read_page(style page.css)
read_page(script text.js plan.js layout.js graph.js timeline.js tables.js details.js main.js)
read_page(page page.html)
set(data [[)page";
inline constexpr std::string_view kPageAfterData = R"page(]])
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT report_page.h @ONLY CONTENT [[
#pragma once

#include <string_view>

inline constexpr std::string_view kPageBeforeData = R"page(@page@)page";
]])
target_include_directories(treadle_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
