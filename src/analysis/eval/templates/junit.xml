<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="{{ self::shown(file) }}" tests="{{ tests.len() }}" failures="{{ self.count("failure") }}" errors="{{ self.count("error") }}">
{%- for test in tests %}
  <testcase classname="{{ self::shown(file) }}" name="{{ self::shown(test.name) }}">
  {%- if let Some((kind, message)) = test.problem %}<{{ kind }} message="{{ self::shown(message) }}"/>{% endif -%}
  </testcase>
{%- endfor %}
</testsuite>
</testsuites>
