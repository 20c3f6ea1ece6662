use millrace_event::Event;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

struct Index {
    fields: Fields,
    budget: Budget,
}

impl Index {
    fn new() -> Self {
        Self { fields: Fields::reserved(), budget: Budget::default() }
    }

    fn fit(&mut self, document: &Value) -> (Value, Option<Misfit>) {
        let text = document.to_string();
        let mut out = Vec::new();
        let misfit = Fitter::new(&mut self.fields, &mut self.budget, Rules::Ours).fit(text.as_bytes(), &mut out);
        (serde_json::from_slice(&out).unwrap(), misfit)
    }

    fn takes(&self, document: &Value) -> bool {
        let mut document = document.clone();
        document["@timestamp"] = "2027-01-01T00:00:00Z".into();
        let event = Event::from_document("1ptpfUx5y0t1Fk2XAAAAABQAZnQY", &document.to_string()).unwrap();
        self.fields.take_event(&event, &mut Vec::new())
    }

    /// How many of `count` new fields a stream gets.
    fn invent(&mut self, pod: &str, count: usize) -> usize {
        let document = |number| json!({format!("{pod}_{number}"): "x", "kubernetes": {"pod_name": pod}});
        (0..count).filter(|&number| self.fit(&document(number)).1.is_none()).count()
    }
}

#[test]
fn a_value_of_another_type_goes_beside_its_field() {
    for (first, second, expected) in [
        (json!({"a": {"b": 1}}), json!({"a": "x"}), json!({"a_text": "x"})),
        (json!({"a": "x"}), json!({"a": {"b": 1}}), json!({"a_object": {"b": 1}})),
        (json!({"a": "x"}), json!({"a.b": 1}), json!({"a_object.b": 1})),
        (json!({"a": "x"}), json!({"a": 0.5}), json!({"a": 0.5, "a_number": 0.5})),
        (json!({"a": 1}), json!({"a": true}), json!({"a_text": "true"})),
        (json!({"a": 1}), json!({"a": i64::MAX}), json!({"a": i64::MAX, "a_text": i64::MAX.to_string()})),
    ] {
        let mut index = Index::new();
        assert_eq!(index.fit(&first).1, None);
        let mut expected = expected;
        expected["millrace"] = json!({"conflicts": ["a"]});
        assert_eq!(index.fit(&second), (expected, Some(Misfit::Conflict)));
    }
}

#[test]
fn what_can_have_no_field_is_kept_as_text() {
    let (fitted, misfit) = Index::new().fit(&json!({"": 1, "a..b": "\"", "_id.x": 2, "c": [1, {"d": 2}], "e": 3}));
    let overflow = ["=1", "a..b=\"", "_id.x=2", "c=[1,{\"d\":2}]"];
    assert_eq!(fitted, json!({"e": 3, "millrace": {"overflow": overflow}}));
    assert_eq!(misfit, Some(Misfit::Overflow));
}

#[test]
fn a_long_key_does_not_multiply_a_documents_size() {
    let key = "k".repeat(1000);
    let many: Value = (0..10_000).map(|number| (format!("a{number}"), 1)).collect();
    let document = json!({&key: many});
    let fitted = Index::new().fit(&document).0.to_string();
    assert!(fitted.len() < 2 * document.to_string().len(), "{}", fitted.len());
    assert!(fitted.contains("\"a9999=1\""));

    let mut index = Index::new();
    index.fit(&json!({&key: {"a": 1}}));
    let (fitted, _) = index.fit(&json!({&key: vec![json!({"a": "x"}); 10]}));
    assert_eq!(fitted["millrace"]["conflicts"], json!([format!("{key}.a")]));
}

#[test]
fn a_value_does_not_go_under_a_key_that_its_object_has() {
    for (second, taken, overflow) in [
        (json!({"status": "ok", "status_text": "OK"}), "status_text", "status=ok"),
        (json!({"status": {"a": 1}, "status_object": {"a": 2}}), "status_object", "status={\"a\":1}"),
        (json!({"status.a": 1, "status_object.a": 2}), "status_object.a", "status.a=1"),
    ] {
        let mut index = Index::new();
        index.fit(&json!({"status": 200}));
        let (fitted, _) = index.fit(&second);
        assert_eq!(fitted[taken], second[taken]);
        assert_eq!(fitted["millrace"]["overflow"], json!([overflow]));
    }
}

#[test]
fn labels_lose_their_dots_and_stay_apart() {
    let mut out = Vec::new();
    write_pod(&mut out, br#"{"host":"a.b","labels":{"a.b":"1.0","a_b":"2","a":"3"}}"#);
    assert_eq!(str::from_utf8(&out), Ok(r#"{"host":"a.b","labels":{"a_b_":"1.0","a_b":"2","a":"3"}}"#));
}

#[test]
fn replicas_share_one_budget_and_a_dozen_floods_leave_room() {
    let mut index = Index::new();
    assert!((370..=390).contains(&index.invent("web-7d9f8b6c5-x2x4z", 2000)));
    assert_eq!(index.invent("web-7d9f8b6c5-bcdfg", 10), 0);
    for flood in 0..12 {
        assert!(index.invent(&format!("flood{flood}"), 500) < 500);
    }
    assert_eq!(index.invent("quiet", 5), 5);
}

fn any_document() -> impl Strategy<Value = Value> {
    let key = || prop::sample::select(&["a", "b", "a.b", "b.a", "message", "level", "n_ms", "é\"", ""][..]);
    let scalar = prop::sample::select(vec![json!(1), json!(0.5), json!("x,]}"), json!("7"), json!(true), json!(null)]);
    let value = scalar.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key(), inner), 0..3).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec((key(), value), 1..4).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(200))]

    #[test]
    fn no_text_is_lost_and_the_quick_check_passes_only_what_fits(documents in prop::collection::vec(any_document(), 1..8)) {
        let mut index = Index::new();
        for document in documents {
            let was_taken = index.takes(&document);
            let known = index.fields.len();
            let (fitted, misfit) = index.fit(&document);
            let texts = |document: &Value| document.to_string().matches("x,]}").count();
            prop_assert!(texts(&fitted) >= texts(&document), "{} became {}", document, fitted);
            // A key that leads to no value needs no field.
            if was_taken && !document.to_string().contains("null") && !document.to_string().contains("[]") {
                prop_assert_eq!(misfit, None, "{}", document);
                prop_assert_eq!(index.fields.len(), known);
            }
        }
    }
}
