//! What Kubernetes and Linux accept as a name.

/// The longest name that the kernel gives a device.
pub const MAX_INTERFACE_BYTES: usize = 15;

/// Whether `text` starts and ends with a `plain` character, and has only those and `inner` ones.
fn is_word(text: &str, plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|it| plain(it) || inner.contains(it))
}

/// Whether `text` can be an object's name or a label's prefix.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|part| is_word(part, |it| matches!(it, 'a'..='z' | '0'..='9'), "-"))
}

/// A label's value may be empty.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |it| it.is_ascii_alphanumeric(), "-_."))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

/// Reads a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    if text.len() <= 63 && !text.contains('.') && is_object_name(text) {
        Ok(text.to_owned())
    } else {
        Err("a namespace is 1 to 63 lower-case letters, digits and inner dashes")
    }
}
