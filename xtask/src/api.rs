//! The record of the public API of `kubecast-actors`.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{read, record::Record, rustdoc};

pub fn record() -> Result<Record> {
    let file = rustdoc::document()?.join("kubecast_actors.json");
    let api = public_api::Builder::from_rustdoc_json(&file).omit_blanket_impls(true).build();
    let api = api.context("cannot read rustdoc's JSON, whose format must be that of Rust 1.95")?;
    let docs: Value = serde_json::from_str(&read(&file)?)?;
    let lines = api.items().filter_map(|item| {
        let details = &docs["index"][item.id().0.to_string()]["inner"];
        is_promised(details).then(|| item.to_string().replace("kubecast_actors::", "") + &remark(details))
    });
    Ok(Record::of_lines("snapshots/api.txt", lines))
}

/// Of the traits that the compiler derives from a type's private fields, only two are promised.
fn is_promised(item: &Value) -> bool {
    item["impl"]["is_synthetic"] != true
        || matches!(item["impl"]["trait"]["path"].as_str(), Some("Send" | "Sync"))
}

/// What can break a program, and does not show in the item's signature.
fn remark(item: &Value) -> String {
    if item["function"]["has_body"] == false {
        " (required)".to_owned()
    } else if item["struct"]["kind"]["plain"]["has_stripped_fields"] == true {
        " (private fields)".to_owned()
    } else {
        item["assoc_const"]["value"].as_str().map(|value| format!(" = {value}")).unwrap_or_default()
    }
}
