//! Pipelines that were written for the release.

use millrace_e2e::last_release;

use crate::Versions;

#[test]
fn the_releases_examples_pass_check() {
    let Versions { old, new } = Versions::new();
    let mut examples = old.files(last_release().join("source/examples"));
    examples.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    assert!(!examples.is_empty());
    for example in examples {
        let text = old.read(&example);
        assert_eq!(old.call("check -f -", &text).code, 0, "{example:?}");
        let output = new.call("check -f -", &text);
        assert!(output.code == 0 && output.err.is_empty(), "{example:?}: {}", output.err);
    }
}
