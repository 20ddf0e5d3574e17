//! What an operator does away from the nodes: commands through the API server, the kubectl plugin, and the recipes.

mod access;
mod exec;
mod fleet;
mod noise;
mod plugin;
mod recipes;
mod remote;
