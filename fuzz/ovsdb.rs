//! The stream from ovsdb-server: its framing, its messages, and the replica that they update.

use std::io::Cursor;

use futures::FutureExt;
use kubecast::ovn::{
    ovsdb::{Connection, Framer, Incoming, Rejection},
    plan::{
        replica::{Replica, Table},
        rows::Row,
    },
};
use serde::de::IgnoredAny;
use serde_json::{json, value::RawValue};

use crate::{Target, chunked};

pub const TARGET: Target = Target { name: "ovsdb", check, seeds };

/// Low enough for the fuzzer to pass it.
const LIMIT: usize = 1000;

fn check(input: &[u8]) {
    let (chunk_size, stream) = chunked(input);
    let (messages, failed) = frame(stream, chunk_size);
    assert_eq!(
        (messages.clone(), failed),
        frame(stream, stream.len().max(1)),
        "the chunks made a difference"
    );
    assert!(stream.starts_with(&messages.concat()) && messages.iter().all(|message| message.len() <= LIMIT));

    // For as long as the stream is well-formed, each message ends where serde_json says.
    let (mut judge, mut start) = (serde_json::Deserializer::from_slice(stream).into_iter::<IgnoredAny>(), 0);
    let mut framed = messages.iter();
    while let Some(Ok(_)) = judge.next() {
        let message = &stream[start..judge.byte_offset()];
        if message.len() > LIMIT || !message.trim_ascii().starts_with(b"{") {
            assert!(failed && framed.next().is_none());
            break;
        }
        assert_eq!(framed.next().map(Vec::as_slice), Some(message));
        start += message.len();
    }
    replicate(stream);
}

fn frame(stream: &[u8], chunk_size: usize) -> (Vec<Vec<u8>>, bool) {
    let (mut framer, mut messages) = (Framer::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        framer.buffer().extend_from_slice(chunk);
        while let Some(next) = framer.next(LIMIT).transpose() {
            let Ok(message) = next else { return (messages, true) };
            messages.push(message.to_vec());
        }
    }
    (messages, false)
}

/// Reads the stream as a session does, until it would hang up.
fn replicate(stream: &[u8]) {
    thread_local! {
        static TIMERS: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    let timers = TIMERS.with(|runtime| runtime.handle().clone());
    let _timers = timers.enter();
    let server = tokio::io::join(Cursor::new(stream.to_vec()), tokio::io::sink());
    let (mut connection, mut replica) = (Connection::over(Box::new(server)), Replica::default());
    while let Ok(incoming) = connection.receive().now_or_never().expect("all of the stream is there") {
        match incoming {
            Incoming::Response { result, .. } => drop(result.map(|result| Rejection::find(&result))),
            Incoming::Notification { params, .. } => {
                let Ok((_, update)) = serde_json::from_str::<(&RawValue, _)>(params.get()) else { return };
                if replica.apply(&update).is_err() {
                    return;
                }
                check_index(&replica.switches);
                check_index(&replica.ports);
                check_index(&replica.routers);
                check_index(&replica.router_ports);
            }
        }
    }
}

/// The index by name has each row once, in order.
fn check_index<R: Row>(table: &Table<R>) {
    let mut rows: Vec<_> = table.iter().map(|row| (row.name(), row.uuid())).collect();
    rows.sort();
    assert!(table.starting_at("").map(|row| (row.name(), row.uuid())).eq(rows));
}

fn seeds() -> Vec<Vec<u8>> {
    let id = "00345678-0abc-def0-0234-00789abcdef0";
    let update = |table: &str, change| json!({"id": null, "method": "update2", "params": ["m", {table: {id: change}}]});
    let keys = json!(["map", [["namespace", "a"], ["pod", "true"]]]);
    let messages = [
        update("Logical_Switch", json!({"insert": {"name": "blue", "ports": ["set", [["uuid", id]]]}})),
        update("Logical_Switch", json!({"modify": {"name": "r\"}ed", "ports": ["uuid", id]}})),
        update(
            "Logical_Switch_Port",
            json!({"initial": {"name": "a_b_c", "addresses": "dynamic", "external_ids": keys}}),
        ),
        update("Logical_Switch_Port", json!({"delete": null})),
        json!({"id": "echo", "method": "echo", "params": []}),
        json!({"id": 1, "result": [{}, {"error": "timed out", "details": "\\"}], "error": null}),
    ];
    messages.chunks(2).map(|pair| format!("\x09{}\n{}", pair[0], pair[1]).into_bytes()).collect()
}
