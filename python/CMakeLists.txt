find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS bindings.cpp)
target_link_libraries(_core PRIVATE tenon tenon_warnings)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TENON_PACKAGE} INSTALL_RPATH $ORIGIN/lib)

file(GLOB sources CONFIGURE_DEPENDS tenon/*.py tenon/*.pyi tenon/py.typed)
file(MAKE_DIRECTORY ${TENON_PACKAGE})
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${TENON_PACKAGE}/${name} SYMBOLIC)
endforeach()
install(TARGETS _core LIBRARY DESTINATION .)
