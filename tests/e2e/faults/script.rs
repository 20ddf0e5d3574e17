//! What the cluster's users want, and how they change their minds. It depends on the seed alone.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::{
    api::{Kind, NETWORK, POD, PROVIDER_NETWORK},
    model,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Create,
    Edit,
    Delete,
    /// Under the same name.
    Recreate,
    /// Under a name that was never used, so that whatever is kept by name would pile up.
    Rename,
}

/// Some objects of a kind. Each has a place, counted from 0, which it may leave empty for a time.
pub struct Family {
    kind: Kind,
    names: Vec<String>,
    changes: &'static [Change],
    draw: Box<Draw>,
}

/// Makes up the object for a place.
type Draw = dyn Fn(&mut Rng, usize) -> Value;

impl Family {
    pub fn new(
        kind: Kind,
        names: impl IntoIterator<Item = impl Into<String>>,
        changes: &'static [Change],
        draw: impl Fn(&mut Rng, usize) -> Value + 'static,
    ) -> Self {
        Self { kind, names: names.into_iter().map(Into::into).collect(), changes, draw: Box::new(draw) }
    }
}

#[derive(Clone, PartialEq)]
pub struct Input {
    /// Differs between two objects that have had one name.
    pub life: u64,
    pub object: Value,
}

pub type Inputs = BTreeMap<(Kind, String), Input>;

pub struct Script {
    pub inputs: Inputs,
    families: Vec<Family>,
    random: Rng,
    lives: u64,
}

impl Script {
    /// Starts with every place filled.
    pub fn new(families: Vec<Family>, mut random: Rng) -> Self {
        let mut inputs = Inputs::new();
        for Family { kind, names, draw, .. } in &families {
            for (place, name) in names.iter().enumerate() {
                inputs.insert((*kind, name.clone()), Input { life: 0, object: draw(&mut random, place) });
            }
        }
        Self { inputs, families, random, lives: 0 }
    }

    /// Makes one change, and says which.
    pub fn step(&mut self) -> String {
        let random = &mut self.random;
        // Each sort of change to each place is as likely, except that a large family counts as eight.
        let weighted = self.families.iter().enumerate().flat_map(|(index, family)| {
            std::iter::repeat_n(index, family.changes.len() * family.names.len().min(8))
        });
        let index = random.choice(Vec::from_iter(weighted)).unwrap();
        let Family { kind, names, changes, draw } = &mut self.families[index];
        let place = random.usize(..names.len());
        let old_name = names[place].clone();
        let old = self.inputs.remove(&(*kind, old_name.clone()));
        let change = if old.is_some() { *random.choice(*changes).unwrap() } else { Change::Create };

        self.lives += 1;
        let life = old.filter(|_| change == Change::Edit).map_or(self.lives, |old| old.life);
        if change == Change::Rename {
            names[place] = format!("{}-{life}", old_name.split('-').next().unwrap());
        }
        if change != Change::Delete {
            self.inputs.insert((*kind, names[place].clone()), Input { life, object: draw(random, place) });
        }
        // A network's deletion waits for its pods.
        if matches!(*kind, NETWORK | PROVIDER_NETWORK) && matches!(change, Change::Delete | Change::Recreate)
        {
            self.inputs.retain(|(kind, _), it| *kind != POD || !model::ovn::asks_for(&it.object, &old_name));
        }
        format!("{change:?} {} {old_name}", kind.name)
    }
}

/// `stem0`, `stem1` and so on.
pub fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|place| format!("{stem}{place}")).collect()
}

/// At least one of `all`, in their order.
pub fn some_of<T: Clone>(random: &mut Rng, all: &[T]) -> Vec<T> {
    let mask = random.u32(1..1 << all.len());
    all.iter().enumerate().filter(|(index, _)| mask & (1 << index) != 0).map(|(_, it)| it.clone()).collect()
}
