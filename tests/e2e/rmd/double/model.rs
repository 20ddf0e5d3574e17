//! What the daemon stores and how it answers, quirks included. It shares no code with the controller.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

/// One L3 cache with these ways in each pool, and this many classes of service to give out.
const GUARANTEED_WAYS: u64 = 10;
const BEST_EFFORT_WAYS: u64 = 6;
const CLASSES: usize = 6;

pub type Reply = (u16, String);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Version {
    V02,
    #[default]
    V03,
}

#[derive(Default)]
pub struct Model {
    version: Version,
    /// In the shape of 0.3, ordered by id as text.
    workloads: BTreeMap<String, Value>,
    /// Those whose reallocation failed: still listed as successful, but holding nothing.
    hollow: BTreeSet<String>,
    last_id: u64,
    /// One for all requests. A POST sets it as it arrives, and any allocation reads it.
    last_cap: Option<u64>,
    /// The caps that really apply, by uuid.
    caps: BTreeMap<String, u64>,
    /// CPUs that a deleted workload had as a range.
    pub unreleased: BTreeSet<u32>,
}

impl Model {
    pub fn new(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.version);
    }

    /// The workloads that really have their allocation.
    pub fn allocated(&self) -> impl Iterator<Item = &Value> {
        self.workloads.iter().filter(|(id, _)| !self.hollow.contains(*id)).map(|(_, workload)| workload)
    }

    pub fn cap(&self, uuid: &str) -> Option<u64> {
        self.caps.get(uuid).copied()
    }

    /// The part of a POST that the daemon does outside its lock.
    pub fn receive(&mut self, request: &Value) {
        self.last_cap = asked_cap(request).or(self.last_cap);
    }

    fn apply_cap(&mut self, workload: &Value) {
        let uuid = workload["uuid"].as_str().unwrap_or_default();
        self.caps.remove(uuid);
        self.caps.extend(asked_cap(workload).and(self.last_cap).map(|cap| (uuid.to_owned(), cap)));
    }

    /// Takes a workload as another client made it, with any origin and perhaps no uuid.
    pub fn preload(&mut self, workload: &Value) {
        self.receive(workload);
        let (code, text) =
            self.create(workload, workload["origin"].as_str().unwrap_or("REST")).unwrap_or_else(|it| it);
        assert_eq!(code, 201, "{text}");
    }

    pub fn answer(&mut self, method: &str, path: &str, is_json: bool, body: &[u8]) -> Reply {
        let version = self.version;
        let request = || match serde_json::from_slice(body) {
            _ if !is_json => Err((415, "415: Unsupported Media Type".to_owned())),
            Ok(request) => Ok(read(version, request)),
            Err(error) => Err((500, error.to_string())),
        };
        let answer = match (method, path, path.strip_prefix("/v1/workloads/")) {
            ("GET", "/v1/workloads", _) => {
                Ok(pretty(200, &self.workloads.values().map(|it| self.show(it)).collect()))
            }
            ("POST", "/v1/workloads", _) => request().and_then(|request| self.create(&request, "REST")),
            ("GET", "/v1/cache/l3", _) => Ok(pretty(200, &caches())),
            ("GET" | "PATCH" | "DELETE", _, Some(id)) => match (method, self.workloads.get(id)) {
                (_, None) => Err((404, "404: Could not found workload".into())),
                ("GET", Some(workload)) => Ok(pretty(200, &self.show(workload))),
                (_, Some(workload)) if workload["origin"] != "REST" => {
                    Ok((200, "200: You only have permission to change workloads of origin REST".into()))
                }
                ("PATCH", _) => {
                    request().and_then(|request| self.patch(id, &request).map_err(|(_, why)| (500, why)))
                }
                _ => {
                    let gone = self.workloads.remove(id).unwrap();
                    let mut ranges = gone["core_ids"].as_array().cloned().unwrap_or_default();
                    ranges.retain(|list| list.as_str().unwrap().contains(['-', ',']));
                    self.unreleased.extend(cores(&json!({"core_ids": ranges})));
                    self.hollow.remove(id);
                    Ok((200, String::new()))
                }
            },
            (_, "/v1/workloads" | "/v1/cache/l3", _) | (_, _, Some(_)) => {
                Err((405, "405: Method Not Allowed".into()))
            }
            _ => Err((404, "404: Page Not Found".into())),
        };
        answer.unwrap_or_else(|refusal| refusal)
    }

    fn create(&mut self, request: &Value, origin: &str) -> Result<Reply, Reply> {
        let mut workload = json!({"status": "Successful", "origin": origin, "rdt": {"cache": {}, "mba": {}}});
        overlay(&mut workload, request);
        self.validate(&mut workload)?;
        self.check_unique(&workload)?;
        self.allocate(&mut workload)?;
        self.apply_cap(&workload);
        self.last_id += 1;
        workload["id"] = json!(self.last_id.to_string());
        self.workloads.insert(self.last_id.to_string(), workload.clone());
        Ok(pretty(201, &self.show(&workload)))
    }

    fn patch(&mut self, id: &str, request: &Value) -> Result<Reply, Reply> {
        let old = self.workloads[id].clone();
        let mut new = old.clone();
        overlay(&mut new, request);
        self.validate(&mut new)?;
        if ["rdt", "plugins", "policy"].iter().any(|field| new[field] != old[field]) {
            self.hollow.insert(id.into());
            self.allocate(&mut new)?;
            if asked_cap(&new) != asked_cap(&old) {
                self.receive(&new);
            }
            self.apply_cap(&new);
            self.hollow.remove(id);
            self.workloads.insert(id.into(), new.clone());
        } else if new["core_ids"] != old["core_ids"] {
            return Err((500, format!("Workload with id {id} already exists")));
        }
        Ok(pretty(200, &self.show(&new)))
    }

    /// Also puts a policy's numbers in place.
    fn validate(&self, workload: &mut Value) -> Result<(), Reply> {
        let invalid = |why: &str| Err((400, format!("Failed to validate workload. Reason: {why}\n")));
        if let Some(policy) = workload["policy"].as_str() {
            let policies = [("gold", 4, 4), ("silver", 3, 1), ("bronze", 0, 0)];
            let Some((_, max, min)) = policies.into_iter().find(|(name, ..)| *name == policy) else {
                return invalid("Could not find the Policy.");
            };
            workload["rdt"]["cache"] = json!({"max": max, "min": min});
        }
        let (cache, mba) = (&workload["rdt"]["cache"], &workload["rdt"]["mba"]);
        let (max, min) = ways(workload);
        let mut plugins = workload["plugins"].as_object().into_iter().flat_map(|plugins| plugins.keys());
        match mba["percentage"].as_u64() {
            _ if workload["core_ids"].is_null() && workload["task_ids"].is_null() => {
                invalid("No task or core id specified")
            }
            _ if cache["max"].is_null() != cache["min"].is_null() => {
                invalid("Need to provide both cache.* or none of them")
            }
            _ if !mba["mbps"].is_null() => invalid("Please provide MBA in Percentage"),
            _ if plugins.any(|name| name != "pstate") => invalid("Trying to use module that is not loaded"),
            Some(0 | 101..) => invalid("MBA values in should range from 1 to 100"),
            Some(share) if share < 100 && (max != min || max == 0) => {
                invalid("MBA only supported for Guaranteed Request")
            }
            _ => Ok(()),
        }
    }

    fn check_unique(&self, workload: &Value) -> Result<(), Reply> {
        for (id, other) in &self.workloads {
            let shared: Vec<_> = cores(workload).intersection(&cores(other)).map(u32::to_string).collect();
            let details = match workload["uuid"].as_str() {
                Some(uuid) if other["uuid"] == uuid => format!("UUID {uuid} already exists in workload {id}"),
                _ if !shared.is_empty() => format!("CPU list [{}] has been assigned", shared.join(" ")),
                _ => continue,
            };
            let prefix = "Failed to validate workload. Reason: Workload validation in database failed.";
            return Err((400, format!("{prefix} Details: {details}\n\n")));
        }
        Ok(())
    }

    fn allocate(&self, workload: &mut Value) -> Result<(), Reply> {
        let failed = |why: &str| Err((500, format!("{why}\n")));
        let (max, min) = ways(workload);
        if min > max {
            return failed("Min cache value cannot be greater than max cache value");
        }
        if max > 0 && min == 0 {
            return failed("Bad cache ways request");
        }
        let (pool, size) =
            if max == min { ("guarantee", GUARANTEED_WAYS) } else { ("besteffort", BEST_EFFORT_WAYS) };
        let in_pool = self
            .allocated()
            .map(ways)
            .filter(|(their_max, their_min)| (their_max == their_min) == (max == min));
        if in_pool.map(|(_, min)| min).sum::<u64>() + min > size {
            return failed("Not enough cache left on cache_id 0");
        }
        let shared =
            self.allocated().find(|other| max == 0 && ways(other).0 == 0).map(|it| it["cos_name"].clone());
        let taken: BTreeSet<_> = self.allocated().filter_map(|other| other["cos_name"].as_str()).collect();
        let mut names = (2..).map(|number| format!("COS{number}"));
        workload["cos_name"] = match (shared, self.version) {
            (Some(class), _) => class,
            _ if taken.len() >= CLASSES => return failed("No free CLOS available"),
            (_, Version::V02) => {
                json!(format!("{}-{pool}", workload["core_ids"][0].as_str().unwrap_or("task")))
            }
            (_, Version::V03) => json!(names.find(|name| !taken.contains(name.as_str()))),
        };
        Ok(())
    }

    fn show(&self, workload: &Value) -> Value {
        let mut shown = workload.as_object().unwrap().clone();
        if self.version == Version::V02 {
            shown.retain(|field, _| field != "rdt" && field != "plugins");
            shown.insert("cache".into(), workload["rdt"]["cache"].clone());
            shown.insert("pstate".into(), workload["plugins"].get("pstate").cloned().unwrap_or(json!({})));
        }
        shown.into()
    }
}

/// A request in the shape of 0.3. Each version is blind to the other's fields.
fn read(version: Version, mut request: Value) -> Value {
    if version == Version::V02 {
        request["rdt"] = json!({"cache": request["cache"]});
        request["plugins"] = request.get("pstate").map(|pstate| json!({"pstate": pstate})).into();
    }
    request
}

/// Takes the values that `request` has, and keeps those it omits.
fn overlay(workload: &mut Value, request: &Value) {
    for field in ["uuid", "core_ids", "task_ids", "policy", "plugins"] {
        if ![Value::Null, json!(""), json!([]), json!({})].contains(&request[field]) {
            workload[field] = request[field].clone();
        }
    }
    for (group, field) in [("cache", "max"), ("cache", "min"), ("mba", "percentage"), ("mba", "mbps")] {
        if let Some(value) = request["rdt"][group][field].as_u64() {
            workload["rdt"][group][field] = json!(value);
        }
    }
}

fn asked_cap(workload: &Value) -> Option<u64> {
    workload["rdt"]["mba"]["percentage"].as_u64().filter(|_| workload["policy"].is_null())
}

fn ways(workload: &Value) -> (u64, u64) {
    ["max", "min"].map(|bound| workload["rdt"]["cache"][bound].as_u64().unwrap_or(0)).into()
}

pub fn cores(workload: &Value) -> BTreeSet<u32> {
    let lists = workload["core_ids"].as_array().into_iter().flatten();
    let range = |item: &str| {
        let bounds: Vec<u32> = item.split('-').map(|bound| bound.parse().unwrap()).collect();
        bounds[0]..=bounds[bounds.len() - 1]
    };
    lists.flat_map(|list| list.as_str().unwrap().split(',')).flat_map(range).collect()
}

fn caches() -> Value {
    let cache = |id: u8, cpus: &str| json!({"cache_id": id, "share_cpu_list": cpus, "location_on_node": id.to_string(), "available_ways": "7ff"});
    json!({"number": 2, "Caches": {"0": cache(0, "0-17,36-53"), "1": cache(1, "18-35,54-71")}})
}

fn pretty(code: u16, body: &Value) -> Reply {
    (code, format!("{body:#}"))
}

/// The controller avoids these traps, so no other test would notice if the double lost them.
#[test]
fn the_double_has_the_daemons_traps() {
    let mut model = Model::default();
    let mut send = |method: &str, path: &str, body: Value| {
        model.answer(method, &format!("/v1/workloads{path}"), true, body.to_string().as_bytes())
    };
    let ways = |count: u8| json!({"cache": {"max": count, "min": count}});
    assert_eq!(send("GET", "", json!({})), (200, "[]".into()));
    let mut first = json!({"uuid": "a", "core_ids": ["0-3"], "rdt": ways(2)});
    first["rdt"]["mba"] = json!({"percentage": 50});
    assert_eq!(send("POST", "", first).0, 201);
    assert!(
        send("POST", "", json!({"uuid": "a", "core_ids": ["9"]}))
            .1
            .contains("UUID a already exists in workload 1")
    );
    assert!(send("POST", "", json!({"core_ids": ["2-5"]})).1.contains("CPU list [2 3] has been assigned"));
    assert_eq!(
        send("PATCH", "/1", json!({"core_ids": ["7"]})),
        (500, "Workload with id 1 already exists".into())
    );
    assert!(send("PATCH", "/1", json!({"rdt": ways(3)})).1.contains("\"percentage\": 50"));
    assert_eq!(send("PATCH", "/1", json!({"rdt": ways(11)})).0, 500);
    assert!(send("GET", "/1", json!({})).1.contains("Successful"));
    assert_eq!(model.allocated().count(), 0);

    model.restart();
    model.preload(&json!({"core_ids": ["1"], "origin": "OPENSTACK"}));
    assert_eq!(model.answer("DELETE", "/v1/workloads/1", false, b"").0, 200);
    assert_eq!(model.allocated().count(), 1);
}

#[test]
fn the_double_mixes_up_caps_and_keeps_ranges() {
    let mut model = Model::default();
    let capped = |uuid: &str, cores: &str, cap: u8| {
        let rdt = json!({"cache": {"max": 1, "min": 1}, "mba": {"percentage": cap}});
        json!({"uuid": uuid, "core_ids": [cores], "rdt": rdt})
    };
    let mut beside_a_policy = capped("c", "5", 30);
    beside_a_policy["policy"] = json!("gold");
    [capped("a", "0-1", 10), capped("b", "2", 20), beside_a_policy].iter().for_each(|it| model.preload(it));
    let caps = |model: &Model| ["a", "b", "c"].map(|uuid| model.cap(uuid));
    assert_eq!(caps(&model), [Some(10), Some(20), None]);
    model.answer("PATCH", "/v1/workloads/1", true, br#"{"rdt": {"cache": {"max": 2, "min": 2}}}"#);
    assert_eq!(caps(&model), [Some(20), Some(20), None]);
    model.answer("DELETE", "/v1/workloads/1", false, b"");
    model.answer("DELETE", "/v1/workloads/2", false, b"");
    assert_eq!(model.unreleased, BTreeSet::from([0, 1]));
}
