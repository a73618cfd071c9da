{
  global: quern_plugin_query;
  local: *;
};
