//! Somebody's text inside a message.

/// Escaped, and short enough for an Event's note or a condition.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(64)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// Escapes the characters that would break a line, command a terminal or reorder the text around them.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|it| if is_unsafe(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}

/// Joins the first few names and counts the rest.
pub fn name_some<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(5).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(printable("a\n\0\x1b[2J\u{85}\u{202e} \"é\\"), r#"a\n\u{0}\u{1b}[2J\u{85}\u{202e} "é\"#);
    }

    #[test]
    fn long_text_is_cut_between_characters_and_says_so() {
        assert_eq!(quoted("a\n\"b"), r#""a\n\"b""#);
        assert_eq!(quoted(&format!("a{}", "é".repeat(40))), format!("\"a{}\"...", "é".repeat(31)));
    }
}
