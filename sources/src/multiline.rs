use millrace_crds::{
    Multiline,
    validation::{At, Checked, require},
};
use millrace_transform::pattern::Pattern;

pub fn validate(multiline: &Multiline) -> Checked {
    require(multiline.mode.is_none() || multiline.start.is_none(), "multiline", "takes mode or start, not both")?;
    multiline.start.as_deref().map(Pattern::new).transpose().at("multiline.start").map(drop)
}
