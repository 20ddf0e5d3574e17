//! Imports run one way, in the runtime and in the binary.
//!
//! The modules in one folder may not import each other in a circle, and in some folders their order is fixed. A
//! module may use what its parent defines. What the parent only re-exports counts as the module that it came from.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// A path from the crate's root.
type Name = Vec<String>;

/// The source of each module, without its comments and tests.
#[derive(Default)]
struct Crate(BTreeMap<Name, String>);

/// For each folder, which of its modules import which.
type Graphs = BTreeMap<Name, BTreeMap<String, BTreeSet<String>>>;

impl Crate {
    fn read(folder: &str) -> Self {
        let mut modules = Self::default();
        modules.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[]);
        modules
    }

    fn add_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let name = [parent, &[stem.to_owned()]].concat();
            match stem {
                "main" | "tests" | "fixtures" => {}
                _ if path.is_dir() => self.add_folder(&path, &name),
                _ if path.extension().is_none_or(|it| it != "rs") => {}
                "lib" | "mod" => self.add(parent.to_vec(), &fs::read_to_string(&path).unwrap()),
                _ => self.add(name, &fs::read_to_string(&path).unwrap()),
            }
        }
    }

    fn add(&mut self, name: Name, source: &str) {
        let code = source.split("mod tests {").next().unwrap();
        self.0.insert(name, code.lines().filter(|line| !line.trim().starts_with("//")).collect());
    }

    /// Every path that `module` writes with `crate::`, `super::`, `self::` or a child's name in front.
    fn paths_in(&self, module: &Name) -> Vec<Name> {
        let (code, mut paths) = (&self.0[module], Vec::new());
        let mut rest = code.as_str();
        while let Some(start) = rest.find(is_word) {
            rest = &rest[start..];
            let written = parse(&mut rest).into_iter().filter(|path| path.len() > 1);
            paths.extend(written.filter_map(|path| self.absolute(module, &path)));
        }
        paths
    }

    fn absolute(&self, module: &[String], path: &[String]) -> Option<Name> {
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => {
                let up = path.iter().take_while(|word| *word == "super").count();
                Some([&module[..module.len().checked_sub(up)?], &path[up..]].concat())
            }
            _ => self.0.contains_key(&[module, &path[..1]].concat()).then(|| [module, path].concat()),
        }
    }

    /// The module that defines what `path` names.
    fn origin(&self, path: &[String], paths: &BTreeMap<&Name, Vec<Name>>) -> Name {
        let length = (0..=path.len()).rfind(|length| self.0.contains_key(&path[..*length])).unwrap();
        let module = path[..length].to_vec();
        let is_re_export = |it: &&Name| {
            it.last() == path.get(length)
                && it.starts_with(&module)
                && it.get(..=length).is_some_and(|child| it.len() > length + 1 && self.0.contains_key(child))
        };
        paths[&module].iter().find(is_re_export).map_or(module.clone(), |it| self.origin(it, paths))
    }

    fn graphs(&self) -> Graphs {
        let paths: BTreeMap<_, _> = self.0.keys().map(|module| (module, self.paths_in(module))).collect();
        let mut graphs = Graphs::new();
        for (from, imports) in &paths {
            for to in imports.iter().map(|path| self.origin(path, &paths)) {
                let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
                if let (Some(importer), Some(imported)) = (from.get(shared), to.get(shared)) {
                    let graph = graphs.entry(from[..shared].to_vec()).or_default();
                    graph.entry(importer.clone()).or_default().insert(imported.clone());
                }
            }
        }
        graphs
    }

    /// For each folder that has any, the modules that lie on a cycle or between two.
    fn cycles(&self) -> Vec<String> {
        let describe = |(folder, mut graph): (Name, BTreeMap<String, BTreeSet<String>>)| {
            loop {
                let before = graph.clone();
                graph.retain(|name, imports| {
                    imports.retain(|it| before.contains_key(it));
                    !imports.is_empty() && before.values().any(|theirs| theirs.contains(name))
                });
                if graph == before {
                    return (!graph.is_empty()).then(|| format!("{}/: {graph:?}", folder.join("/")));
                }
            }
        };
        self.graphs().into_iter().filter_map(describe).collect()
    }

    /// The imports in `folder` that do not go to an earlier layer. The modules of one layer are joined by spaces.
    fn upward_imports(&self, folder: &[&str], layers: &[&str]) -> Vec<String> {
        let layer = |name: &str| layers.iter().position(|layer| layer.split(' ').any(|it| it == name));
        let place = |name: &str| layer(name).unwrap_or_else(|| panic!("{name} is in no layer"));
        let graph = &self.graphs()[&Name::from_iter(folder.iter().map(ToString::to_string))];
        let imports = graph.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
        imports
            .filter(|(from, to)| place(to) >= place(from))
            .map(|(from, to)| format!("{from} -> {to}"))
            .collect()
    }
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Takes a path, such as `a::{b, c::d}`, from the front of `text`, and returns the paths that it stands for.
fn parse(text: &mut &str) -> Vec<Name> {
    if let Some(inside) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        *text = inside;
        while let Some(start) = text.find(|it| is_word(it) || it == '}') {
            *text = &text[start..];
            if let Some(after) = text.strip_prefix('}') {
                *text = after;
                break;
            }
            paths.extend(parse(text));
        }
        return paths;
    }
    let (word, rest) = text.split_at(text.find(|it| !is_word(it)).unwrap_or(text.len()));
    *text = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if rest.starts_with("::") { parse(text) } else { vec![Name::new()] };
    tails.into_iter().map(|tail| [vec![word.to_owned()], tail].concat()).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn the_runtime_has_no_cycle() {
    assert_eq!(Crate::read("actors/src").cycles(), NONE);
}

#[test]
fn the_binary_has_no_cycle() {
    assert_eq!(Crate::read("src").cycles(), NONE);
}

#[test]
fn the_runtime_is_in_layers() {
    let layers = [
        "core",
        "client",
        "cache",
        "lease",
        "queue",
        "context",
        "controller",
        "tree",
        "webhook serve",
        "manager",
        "testing",
    ];
    assert_eq!(Crate::read("actors/src").upward_imports(&[], &layers), NONE);
}

#[test]
fn only_the_tree_uses_ractor() {
    let runtime = Crate::read("actors/src");
    let users = runtime.0.iter().filter(|(_, code)| code.contains("ractor::")).map(|(name, _)| &*name[0]);
    assert_eq!(BTreeSet::from_iter(users), ["tree"].into());
}

#[test]
fn the_firewall_is_in_layers() {
    let layers = [
        "api",
        "model",
        "wire",
        "compile",
        "kernel",
        "merge",
        "admission",
        "eviction",
        "agent",
        "operator",
        "cli",
    ];
    assert_eq!(Crate::read("src").upward_imports(&["firewall"], &layers), NONE);
}

#[test]
fn no_controller_imports_another() {
    let layers = ["support", "firewall ovn upf bgp rmd", "cli"];
    assert_eq!(Crate::read("src").upward_imports(&[], &layers), NONE);
}

#[test]
fn a_cycle_is_found_through_braces_and_re_exports() {
    let mut sample = Crate::default();
    sample.add(vec![], "pub use self::{b::B, c::C};");
    sample.add(vec!["a".into()], "use crate::{c::{self, C}, B};");
    sample.add(vec!["b".into()], "fn f() { super::a::g() }");
    sample.add(vec!["c".into()], "// crate::a::g");
    assert_eq!(sample.cycles(), [r#"/: {"a": {"b"}, "b": {"a"}}"#]);
    assert_eq!(sample.upward_imports(&[], &["c", "b", "a"]), ["b -> a"]);
}
