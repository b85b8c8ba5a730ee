use super::*;

fn render(text: &str) -> Result<Value, String> {
    let template = Template::compile(text).unwrap();
    template.evaluate(&facts()).map_err(|e| e.to_string())
}

#[test]
fn an_expression_alone_keeps_its_type() {
    for text in ["${{1}}", "${{ 1 }}\n", "  ${{\n  1 // it's one\n}}\n\n"] {
        assert!(Template::compile(text).unwrap().is_whole(), "{text}");
        assert_eq!(render(text), Ok(json!(1)));
    }
    for (text, expected) in [("${{ 1 }}Gi", "1Gi"), (" ${{ 1 }}${{ 2 }}\n", " 12\n")] {
        assert!(!Template::compile(text).unwrap().is_whole(), "{text}");
        assert_eq!(render(text), Ok(json!(expected)));
    }
}

#[test]
fn inside_text_only_scalars_are_written_out() {
    let text = render("é ${{ true }} ${{ -3 }} ${{ 2.0 }} ${{ 0.5 }} ${{ 4u }} }}");
    assert_eq!(text, Ok(json!("é true -3 2 0.5 4 }}")));
    for (source, kind) in [("null", "null"), ("[1]", "a list"), ("env", "a map")] {
        let error = render(&format!("x{}", whole(source))).unwrap_err();
        assert!(
            error.ends_with(&format!("inside text, but this is {kind}")),
            "{error}"
        );
    }
}

#[test]
fn braces_in_strings_and_maps_do_not_close_an_expression() {
    for (text, expected) in [
        ("${{ '${{' }} x }}", json!("${{ x }}")),
        (r#"${{ "}}" + '\'}}' }}"#, json!("}}'}}")),
        (r"${{ r'\' + '}}' }}", json!(r"\}}")),
        ("${{ '''it's }}''' + '' }}", json!("it's }}")),
        ("${{ 'https://x' }}", json!("https://x")),
        ("${{{'a': {'b': {}}}}}", json!({"a": {"b": {}}})),
        ("{${{ 1 }}}", json!("{1}")),
    ] {
        assert_eq!(render(text), Ok(expected), "{text}");
    }
}

#[test]
fn a_result_is_never_evaluated_again() {
    let name = r#"a", "x": "${{ env.Y }}"#;
    assert_eq!(render("${{ job.name }}"), Ok(json!(name)));
    assert_eq!(
        render("${{ job.name }}${{ 1 }}"),
        Ok(json!(format!("{name}1")))
    );
}

#[test]
fn a_template_names_each_variable_once() {
    let template = Template::compile("${{ job.name }}${{ env.A + job.name }}").unwrap();
    assert_eq!(
        template.variables(),
        [Variable::Job, Variable::JobName, Variable::Env]
    );
    assert!(Template::is_in("a ${{ b"));
    assert!(!Template::is_in("${HOME} {{ a }} $(B)"));
}
