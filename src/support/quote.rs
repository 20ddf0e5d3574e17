//! Somebody's text inside a message.

/// Escaped, and short enough for an Event's note or a condition.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(64)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_says_so() {
        assert_eq!(quoted("a\n\"b"), r#""a\n\"b""#);
        assert_eq!(quoted(&format!("a{}", "é".repeat(40))), format!("\"a{}\"...", "é".repeat(31)));
    }
}
