# Rewrites a header's plain comments as Doxygen's. A comment is plain text, in
# which `this` is code and so is a block of indented lines. Nothing else in it
# may be taken for markup.

# Escapes Doxygen's special characters, except between backquotes.
function escape(text,    parts, count, i, result) {
  count = split(text, parts, "`")
  for (i = 1; i <= count; i++) {
    if (i > 1) quoted = !quoted
    if (!quoted) gsub(/[\\@<>&#%]/, "\\\\&", parts[i])
    result = result (i > 1 ? "`" : "") parts[i]
  }
  return result
}

function end_code() {
  if (in_code) print "/// \\endcode"
  in_code = 0
}

FNR == 1 {
  print "namespace std {}"  # For the specializations of std::hash.
  print "/// \\file"
}

# Doxygen shows gort::internal, for the two classes that tools/reference adds to
# it. What a public header declares there is left out.
/^namespace gort::internal \{$/, /^\}  \/\/ namespace gort::internal$/ { next }

# Doxygen cannot place a specialization of a variable template, which is no
# part of the API in any case. The line `template <>` gets a class instead.
/^inline constexpr bool (gort::)?internal::/ { hidden = 1 }
hidden {
  hidden = !/;$/
  if (!hidden) print "namespace std { class Hidden; }"
  next
}

# Only the headers that this one exports are of interest to its reader.
/^#include/ && !/IWYU pragma: export/ { next }

/^ *\/\/ *(NOLINT|clang-format)/ { next }

/^ *\/\// {
  text = $0
  sub(/^ *\/\/ ?/, "", text)
  # An indented line after an empty one starts code. Elsewhere it is part of a
  # list.
  if (!in_code && text ~ /^  / && text !~ /^ *(-|[0-9]+\.) / && !in_paragraph) {
    print "/// \\code{.cpp}"
    in_code = 1
  } else if (text ~ /^[^ ]/) {
    end_code()
  }
  if (in_code) {
    # Doxygen loses its way at a C comment inside its own.
    gsub(/\/\*[a-z_]+=\*\//, "", text)
    print "/// " substr(text, 3)
  } else {
    # The first paragraph is the summary in lists.
    print "/// " (in_comment ? "" : "\\brief ") escape(text)
  }
  in_comment = 1
  in_paragraph = text != "" && !in_code
  next
}

{
  end_code()
  in_comment = in_paragraph = quoted = 0
  gsub(/\[\[gnu::[a-z_]+\]\] /, "")
  # A comment after a declaration describes that declaration.
  if (match($0, /[;,]  +\/\/ /) && $0 !~ /NOLINT|IWYU/) {
    code = substr($0, 1, RSTART)
    $0 = code "  ///< " escape(substr($0, RSTART + RLENGTH))
  }
  print
}

END { end_code() }
