//! Kubernetes quantities, such as `5G`, `4.7Gi` or `10000000000`.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Each is 1,000 times the one before, from 10⁻⁹.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each is 1,024 times the one before, from 2¹⁰.
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// As written. The usual integer-or-string type stops at 32 bits, which is less than `5G`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(serde_json::Number),
    Text(String),
}

impl Quantity {
    /// The nearest `f64`, which is exact for whole numbers up to 2⁵³. `None` if this is not a quantity.
    pub fn value(&self) -> Option<f64> {
        let text = match self {
            Self::Number(number) => return number.as_f64(),
            Self::Text(text) => text,
        };
        let (number, suffix) =
            text.split_at(text.find(|letter: char| letter.is_ascii_alphabetic()).unwrap_or(text.len()));
        let power =
            |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(it, _)| **it == suffix).map(|it| it.1);
        if let Some(power) = power(&BINARY) {
            return Some(number.parse::<f64>().ok()? * 1024_f64.powi(power + 1));
        }
        let exponent: i32 = match power(&DECIMAL) {
            Some(power) => 3 * power - 9,
            None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
        };
        // Parsed in one step, because a multiplication could round `0.005T` to just above `5G`.
        format!("{number}e{exponent}").parse().ok()
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Other operators read these objects too, and one bad quantity can fail their whole list.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Option<f64> {
        Quantity::Text(text.into()).value()
    }

    #[test]
    fn every_spelling_of_a_value_is_equal() {
        for text in ["5G", "+5G", "5.G", "5000M", ".005T", "5e9", "50E+8", "5000000000", "5000000000000m"] {
            assert_eq!(value(text), Some(5e9), "{text}");
        }
        assert_eq!(value("1.5Ki"), Some(1536.0));
        assert_eq!(value("2E"), Some(2e18));
    }

    #[test]
    fn other_text_is_not_a_quantity() {
        for text in ["", "G", "5K", "5 G", "5Gb", "1e1.5", "inf", "NaN", "5é"] {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
