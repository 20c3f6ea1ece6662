//! Structs that have one optional field for each kind, of which exactly one is set.

/// Declares such a struct, and an enum of its kinds.
macro_rules! kinds {
    (
        $(#[$($attribute:tt)*])*
        pub struct $holder:ident { $($shared:tt)* }
        pub enum $kind:ident { $($(#[$($doc:tt)*])* $variant:ident($field:ident: $type:ty) = $name:literal,)+ }
    ) => {
        $(#[$($attribute)*])*
        pub struct $holder {
            $($shared)*
            $(
                $(#[$($doc)*])*
                #[serde(rename = $name, default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<$type>,
            )+
        }

        #[derive(Clone, Copy, Debug)]
        pub enum $kind<'a> { $($variant(&'a $type)),+ }

        impl $kind<'_> {
            /// The kind as it is spelled in a pipeline.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant(_) => $name),+ }
            }
        }

        impl $holder {
            const KINDS: &[&str] = &[$($name),+];

            /// The kind that is set. There must be exactly one.
            pub fn kind(&self) -> Result<$kind<'_>, $crate::validation::Problem> {
                let mut set = [$(self.$field.as_ref().map($kind::$variant)),+].into_iter().flatten();
                match (set.next(), set.next()) {
                    (Some(kind), None) => Ok(kind),
                    _ => Err(Self::needs_one_kind().into()),
                }
            }

            fn needs_one_kind() -> String {
                format!("needs exactly one of: {}", Self::KINDS.join(", "))
            }

            fn exactly_one_kind(schema: &mut schemars::Schema) {
                let tests = Self::KINDS.iter().map(|kind| format!("has(self.{kind})"));
                let rule = format!("[{}].exists_one(isSet, isSet)", tests.collect::<Vec<_>>().join(", "));
                let rules = serde_json::json!([{"rule": rule, "message": Self::needs_one_kind()}]);
                schema.insert("x-kubernetes-validations".into(), rules);
            }
        }
    };
}

/// As [`kinds`], where each kind must say what its credentials are.
macro_rules! kinds_with_credentials {
    (
        $(#[$($attribute:tt)*])*
        pub struct $holder:ident { $($shared:tt)* }
        pub enum $kind:ident { $($(#[$($doc:tt)*])* $variant:ident($field:ident: $type:ty) = $name:literal,)+ }
    ) => {
        $crate::kinds::kinds! {
            $(#[$($attribute)*])*
            pub struct $holder { $($shared)* }
            pub enum $kind { $($(#[$($doc)*])* $variant($field: $type) = $name,)+ }
        }

        impl $crate::HasCredentials for $holder {
            fn credentials_mut(&mut self) -> $crate::Credentials<'_> {
                $crate::Credentials::default()$(.with($name, &mut self.$field))+
            }
        }
    };
}

pub(crate) use {kinds, kinds_with_credentials};
