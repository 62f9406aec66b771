//! How a template's values become text, for the formatter and the filters alike.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{ErrorKind, Value as Jinja};

pub(super) const MAX_OUTPUT_BYTES: usize = 32 << 20;

/// What `| raw` gives. minijinja's own "safe" mark won't do, as `tojson` also sets it.
#[derive(Debug)]
pub(super) struct Raw(pub(super) String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn plain_text(value: &Jinja) -> Result<String, minijinja::Error> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, "the value is `none`"))
        }
        ValueKind::Bool => Ok(value.is_true().to_string()),
        _ => Ok(value
            .downcast_object_ref::<Raw>()
            .map_or_else(|| value.to_string(), |raw| raw.0.clone())),
    }
}

pub(super) fn invalid(why: impl std::fmt::Display) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.to_string())
}

pub(super) fn is_list(value: &Jinja) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}
