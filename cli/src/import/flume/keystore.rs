//! Java's keystores, which have to be exported.

use serde_json::{Value, json};

pub(super) fn advice(name: &str) -> String {
    format!("TLS needs PEM files: export the keystore as {name}.crt and {name}.key")
}

/// Names the files that [`advice`] asks for.
pub(super) fn add_files(name: &str, tls: &mut Value) {
    tls["cert"] = json!({"file": format!("{name}.crt")});
    tls["key"] = json!({"file": format!("{name}.key")});
}
