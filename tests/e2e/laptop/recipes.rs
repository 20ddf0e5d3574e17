//! The recipes do what their comments say.

use std::fs;

use crate::{agent::cluster, support::kubecast};

const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/recipes");
const NODES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/laptop/nodes.yaml");
const MANUAL: &str = include_str!("../../../docs/operators/recipes.md");

struct Recipe {
    name: String,
    text: String,
    /// Its own, and those that it goes beside.
    files: Vec<String>,
}

fn recipes() -> Vec<Recipe> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let text = fs::read_to_string(format!("{RECIPES}/{name}")).unwrap();
        let beside = text.lines().filter_map(|line| line.strip_prefix("# beside: "));
        let files = beside.chain([&*name]).map(|name| format!("{RECIPES}/{name}")).collect();
        Recipe { name, text, files }
    };
    let recipes = Vec::from_iter(fs::read_dir(RECIPES).unwrap().map(read));
    assert_eq!(recipes.len(), MANUAL.matches("](../../deploy/recipes/").count(), "each is in the manual");
    recipes
}

impl Recipe {
    async fn passes(&self, arguments: &str) {
        let words = ["firewall"].into_iter().chain(arguments.split(' ')).chain(["-f", NODES]);
        let output = kubecast(&Vec::from_iter(words.chain(self.files.iter().map(String::as_str)))).await;
        assert_eq!(output.code, Some(0), "{}: {arguments}\n{}{}", self.name, output.stdout, output.stderr);
    }
}

#[tokio::test]
async fn each_gives_the_verdicts_that_it_expects() {
    for recipe in recipes() {
        let expectations = recipe.text.lines().filter_map(|line| line.strip_prefix("# expect "));
        for expectation in expectations {
            recipe.passes(&format!("explain --expect {}", expectation.replacen(':', "", 1))).await;
        }
        let expects = |verdict| recipe.text.contains(&format!("\n# expect {verdict}: "));
        assert!(expects("allow") && expects("deny"), "{} lacks a verdict", recipe.name);
    }
}

#[tokio::test]
async fn each_passes_a_strict_check_and_so_do_all_together() {
    for recipe in recipes() {
        recipe.passes("check --strict").await;
    }
    kubecast(&["firewall", "check", "--strict", "-f", NODES, RECIPES]).await.ok();
}

#[tokio::test]
async fn the_api_server_takes_them() {
    let Some(world) = &cluster::operated().await else { return };
    world.kubectl.run(&["apply", "--dry-run=server", "--validate=strict", "-f", RECIPES]).await.ok();
}
