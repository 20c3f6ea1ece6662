//! The chart, the operator and real pods, with a real OpenSearch behind a proxy that can be closed.

mod admission;
mod agent;
mod agent_load;
mod cluster_pipeline;
mod commands;
mod controls;
mod listeners;
mod log_api;
mod main_path;
mod monitoring;
mod nodes;
mod operation;
mod operator;
mod upgrade;
mod volumes;

use millrace_e2e::cluster::{scripts, tenant};
